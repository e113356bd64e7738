import numpy as np
import pytest

from parity.core.numerics import Precision
from parity.core.runs import Kind, Slot
from parity.core.tolerance import Tolerance, distance

OUTPUT, LARGE, ZERO = Slot(Kind.OUTPUT, ""), Slot(Kind.GRADIENT, "large"), Slot(Kind.GRADIENT, "zero")


def allowance(own_error, precision):
    return Tolerance({OUTPUT: np.array([100.0])}, {OUTPUT: np.array([100 + own_error])}).allowance(OUTPUT, precision)


@pytest.mark.parametrize("own_error", [0, 1e-4, 1e-3])
def test_a_well_conditioned_case_gets_at_most_1e_11_of_its_scale(own_error):
    assert 100 * 1e-13 < allowance(own_error, Precision.FLOAT64) <= 100 * 1e-11


def test_float32_gets_a_multiple_of_the_references_own_error():
    assert allowance(0.5, Precision.FLOAT32) == 8


def test_a_gradient_that_is_exactly_zero_gets_the_rounding_of_the_largest():
    gradients = {LARGE: np.array([1e3]), ZERO: np.zeros(1)}
    assert 1e-13 < Tolerance(gradients, gradients).allowance(ZERO, Precision.FLOAT64) < 1e-11


def test_float32_is_not_judged_where_the_reference_overflows_in_it():
    tolerance = Tolerance({OUTPUT: np.array([1e50])}, {OUTPUT: np.array([np.inf])})
    assert [tolerance.covers(OUTPUT, precision) for precision in Precision] == [True, False]


@pytest.mark.parametrize(
    ("expected", "actual", "gap"),
    [
        ([np.nan, np.inf, 1], [np.nan, np.inf, 3], 2),
        ([np.nan], [0], np.inf),
        ([np.inf], [-np.inf], np.inf),
        ([1, 1], [1], np.inf),
        (np.array([0], np.uint8), np.array([1], np.uint8), 1),
        ([True], [False], 1),
    ],
)
def test_distance(expected, actual, gap):
    assert distance(np.array(expected), np.array(actual)) == gap
