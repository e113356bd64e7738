import dataclasses

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from parity.cases.variates import new_variate
from parity.core.runs import Draw
from parity.matching.draws import Pairing
from tests.properties import seeded, seeds, shapes

RATES = st.sampled_from([0.1, 0.25, 0.9])
PATHS = st.sampled_from(["", "a", "b"])
DRAWS = st.one_of(
    st.builds(Draw, st.sampled_from(["uniform", "normal", "exponential"]), shapes(), PATHS),
    st.builds(Draw, st.just("uniform"), shapes(), PATHS, RATES),
    st.builds(Draw, st.just("integer"), shapes(), PATHS, span=st.integers(2, 5)),
)


def answered(draws, seed=0):
    generator = np.random.default_rng(seed)
    return [dataclasses.replace(draw, variate=new_variate(draw, generator)) for draw in draws]


@seeded()
@given(st.lists(DRAWS, max_size=5))
def test_the_same_draws_get_the_same_numbers(draws):
    theirs = answered(draws)
    pairing = Pairing.of(theirs, draws)
    assert [*pairing.unpaired_port, *pairing.unpaired_reference, *pairing.conflicts()] == []
    for draw, variate in zip(theirs, pairing.variates(theirs, pairing.bindings), strict=True):
        np.testing.assert_array_equal(variate, draw.variate)


@seeded(200)
@given(st.lists(DRAWS, max_size=4), st.lists(DRAWS, max_size=4), st.data())
def test_no_number_of_the_references_serves_twice_under_any_reading(theirs, ours, data):
    pairing = Pairing.of(theirs, ours)
    others = [each for number in pairing.bindings for each in pairing.neighbours(pairing.bindings, number)]
    bindings = data.draw(st.sampled_from([pairing.bindings, *others, *pairing.combinations(pairing.bindings)]))
    labelled = [
        dataclasses.replace(draw, variate=100 * n + np.arange(np.prod(draw.shape)).reshape(draw.shape))
        for n, draw in enumerate(theirs)
    ]
    used = [label for b in bindings.values() for label in b.layout.apply(b.source.take(labelled)).ravel()]
    assert len(used) == len(set(used))
    assert all(binding.layout.target == ours[number].shape for number, binding in bindings.items())


@seeded()
@given(RATES, st.sampled_from([0.1, 0.101, 0.25, 0.5, 0.75, 0.9]), shapes(), seeds)
def test_masks_pair_at_the_same_rate_or_its_complement_and_conflict_at_any_other(theirs, ours, shape, seed):
    reference = answered([Draw("uniform", shape, "", theirs)], seed)
    pairing = Pairing.of(reference, [Draw("uniform", shape, "", ours)])
    is_same, is_complement = np.isclose(ours, [theirs, 1 - theirs])
    assert bool(pairing.conflicts()) == (not (is_same or is_complement))
    if not pairing.conflicts():
        (variate,) = pairing.variates(reference, pairing.bindings)
        np.testing.assert_array_equal(variate < ours, (reference[0].variate < theirs) ^ is_complement)


@seeded()
@given(st.lists(DRAWS, min_size=1, max_size=4), DRAWS, st.data())
def test_a_reading_is_kept_for_a_case_in_which_the_reference_draws_more(draws, extra, data):
    pairing = Pairing.of(draws, draws)
    others = [each for number in pairing.bindings for each in pairing.neighbours(pairing.bindings, number)]
    chosen = data.draw(st.sampled_from([pairing.bindings, *others]))
    theirs, readings = answered(draws), pairing.remember({}, chosen)
    longer = [*answered([dataclasses.replace(extra, path="elsewhere")]), *theirs]
    later = Pairing.of(longer, draws)
    for before, after in zip(
        pairing.variates(theirs, chosen), later.variates(longer, later.read(readings)), strict=True
    ):
        np.testing.assert_array_equal(before, after)
