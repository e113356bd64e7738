import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from parity.core.numerics import Precision
from parity.core.runs import Kind, Slot
from parity.core.tolerance import MULTIPLE, Tolerance, distance
from tests.properties import seeded, seeds, shapes, values

OUTPUT, LARGE, ZERO = Slot(Kind.OUTPUT, ""), Slot(Kind.GRADIENT, "large"), Slot(Kind.GRADIENT, "zero")


def allowance(own_error, precision):
    return Tolerance({OUTPUT: np.array([100.0])}, {OUTPUT: np.array([100 + own_error])}).uncapped(OUTPUT, precision)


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
    assert [tolerance.covers(OUTPUT, precision) for precision in (Precision.FLOAT64, Precision.FLOAT32)] == [
        True,
        False,
    ]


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


SHARES = st.floats(-12, 2).map(lambda power: 10.0**power)


def tolerance_for(scale, share):
    return Tolerance({OUTPUT: np.array([scale])}, {OUTPUT: np.array([scale * (1 + share)])})


@seeded()
@given(st.floats(1e-20, 1e20), SHARES, st.sampled_from(list(MULTIPLE)))
def test_no_error_of_the_references_lifts_an_allowance_over_its_ceiling(scale, share, precision):
    tolerance = tolerance_for(scale, share)
    ceiling = {Precision.FLOAT64: 1e-11, Precision.FLOAT32: 1.7e-4}[precision]
    assert 16 * precision.epsilon * scale * 0.999 < tolerance.allowance(OUTPUT, precision) < ceiling * scale
    assert tolerance.allowance(OUTPUT, precision) <= tolerance.uncapped(OUTPUT, precision)


@seeded()
@given(st.integers(-40, 40), SHARES, SHARES, st.sampled_from(list(MULTIPLE)))
def test_an_allowance_follows_the_scale_and_grows_with_the_references_error(power, first, second, precision):
    less, more = (tolerance_for(1.0, share).uncapped(OUTPUT, precision) for share in sorted((first, second)))
    assert less <= more
    assert tolerance_for(2.0**power, min(first, second)).uncapped(OUTPUT, precision) == less * 2.0**power


@seeded()
@given(seeds, shapes(), st.sampled_from([1e-9, 1.0, np.inf, np.nan]), st.data())
def test_any_one_element_shows_in_the_distance(seed, shape, change, data):
    expected = values(seed, shape)
    actual = expected.copy()
    actual.flat[data.draw(st.integers(0, actual.size - 1))] += change
    assert distance(expected, actual) == distance(actual, expected)
    assert distance(expected, actual) == pytest.approx(change if np.isfinite(change) else np.inf, rel=1e-5)
    assert distance(actual, actual) == 0


def test_a_state_that_an_update_brings_to_zero_gets_the_rounding_of_its_old_value():
    state = {Slot(Kind.STATE, "mean"): np.zeros(1)}
    allowed = Tolerance(state, state, {"mean": np.array([0.3])}).allowance(Slot(Kind.STATE, "mean"), Precision.FLOAT64)
    assert 3e-17 < allowed < 1e-15
