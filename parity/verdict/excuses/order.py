"""The excuses, in the order in which they are heard."""

from parity.verdict.excuses import cancelling, constants, draws, precision, rounding, selections
from parity.verdict.excuses.excuse import Excuse

# These take few runs. They are heard for each reading of the draws that is tried.
QUICK = (
    Excuse("masked row", rounding.masked_rows),
    Excuse("idle draw", draws.idle_draws),
    Excuse("top-k tie", selections.tied_selections),
    Excuse("no finite answer", rounding.no_finite_answer),
)
EXCUSES = (
    *QUICK,
    Excuse("fewer digits", precision.fewer_digits),
    Excuse("shared constant", constants.shared_constants),
    Excuse("float32", precision.own_float32),
    Excuse("rounding", rounding.measured_rounding),
    Excuse("tie or kink", rounding.jumps),
    Excuse("double rounding", precision.double_rounding),
    Excuse("cancelling layer", cancelling.cancelling_layers),
)
