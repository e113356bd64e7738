import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from parity.core.runs import Choice
from parity.matching import ties
from tests.properties import seeded, seeds

# Scores of a few values, so that many tie.
PROBLEMS = st.tuples(seeds, st.integers(1, 3), st.integers(2, 6), st.integers(1, 5))


def problem(seed, rows, size, k):
    """The reference's choice, and a selection in which each tie is broken at random."""
    generator = np.random.default_rng(seed)
    scores, k = generator.integers(3, size=(rows, size)).astype(float), min(k, size - 1)
    own, other = (np.argsort(-scores + noise, kind="stable") for noise in (0, 0.1 * generator.random(scores.shape)))
    return Choice(own[:, :k], scores, ordered=True), other


@seeded()
@given(PROBLEMS)
def test_any_way_of_breaking_ties_is_taken(drawn):
    choice, order = problem(*drawn)
    offer = order[:, : choice.indices.shape[1]]
    np.testing.assert_array_equal(ties.Offers([offer], [0]).take(choice).indices, offer)


@seeded(200)
@given(PROBLEMS, seeds, st.sampled_from([0, 0.5, 1]))
def test_what_is_taken_is_never_worse_than_the_margin(drawn, seed, margin):
    choice, order = problem(*drawn)
    offer = np.random.default_rng(seed).permuted(order, axis=1)
    taken = ties.Offers([offer], [margin]).take(choice).indices
    own, got = (np.take_along_axis(choice.scores, indices, 1) for indices in (choice.indices, taken))
    assert np.abs(own - got).max() <= margin
    assert all(len(set(row)) == len(row) for row in taken)


@seeded()
@given(PROBLEMS)
def test_a_port_that_follows_a_recording_gets_its_selection_and_still_a_whole_order(drawn):
    choice, order = problem(*drawn)
    (imposed,) = ties.impositions([choice], [order], [0])
    final = np.where(imposed < 0, order, imposed)
    np.testing.assert_array_equal(final[:, : choice.indices.shape[1]], choice.indices)
    np.testing.assert_array_equal(np.sort(final), np.sort(order))


def test_a_question_that_is_asked_twice_leaves_the_next_offer_for_the_next_question():
    first, second = (Choice(np.array([[0]]), np.full((1, 3), score), True) for score in (1.0, 2.0))
    offers = ties.Offers([np.array([[1]]), np.array([[2]])], [0.0] * 4)
    assert [offers.take(choice).indices.item() for choice in (first, first, second, second)] == [1, 1, 2, 2]
