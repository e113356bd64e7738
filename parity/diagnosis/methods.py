"""The two ways in which a session can diagnose a failure."""

from parity.diagnosis.boundaries import boundaries
from parity.diagnosis.causes import explain
from parity.diagnosis.location import first_difference, locate
from parity.verdict.session import Diagnosis

IN_FULL = Diagnosis(locate, boundaries, explain)
FIRST_DIFFERENCE = Diagnosis(first_difference)  # for a difference that is expected, and so need not be located
