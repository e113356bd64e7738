import collections

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from parity.core.case import Case
from parity.core.correspondence import Correspondence, ValueMap, WeightMap
from parity.core.numerics import Precision
from parity.core.reference import Expected
from parity.core.runs import Kind, Run, Slot
from parity.core.trees import named_leaves
from parity.matching.numbers import longer_forms
from parity.matching.outputs import pair_outputs
from parity.matching.values import align
from tests.properties import seeded, seeds, shapes, values


def aligned(theirs, ours, fits=None):
    def run(leaves):
        return Run({Slot(Kind.LAYER, "a", 0, n): x for n, x in enumerate(leaves)}, collections.Counter(a=1))

    expected = Expected(Case({}, (), "normal"), run(theirs), run(theirs))
    correspondence = Correspondence(WeightMap({}, dict), ValueMap(frozenset("a"), fits=fits or {}))
    return align(expected, run(ours), {}, correspondence, Precision.FLOAT64)


@seeded()
@given(st.lists(shapes(), min_size=1, max_size=3), seeds, st.data())
def test_a_layer_may_return_its_tensors_in_any_order_and_with_their_axes_in_any(leaves, seed, data):
    theirs = [values(seed + n, shape) for n, shape in enumerate(leaves)]
    ours = [x.transpose(data.draw(st.permutations(range(x.ndim)))) for x in data.draw(st.permutations(theirs))]
    found = aligned(theirs, ours).differences
    assert [difference.error for difference in found] == [0] * len(theirs)


@seeded()
@given(shapes(), seeds, st.data())
def test_no_layout_hides_one_wrong_element(shape, seed, data):
    theirs = values(seed, shape)
    ours = theirs.transpose(data.draw(st.permutations(range(len(shape))))).copy()
    ours.flat[data.draw(st.integers(0, ours.size - 1))] += 1e-9
    assert not aligned([theirs], [ours]).differences[0].ok


@seeded()
@given(st.permutations(range(3)), st.permutations(range(3)), seeds)
def test_a_layout_that_one_case_shows_holds_for_the_next(first, second, seed):
    fits = aligned([np.ones((2, 2, 2))], [np.ones((2, 2, 2))]).fits  # a constant shows nothing
    for number, axes in enumerate((first, second)):
        theirs = values(seed + number, (2, 2, 2))
        (difference,), fits, _ = aligned([theirs], [theirs.transpose(axes)], fits)
        assert difference.ok == (axes == first)


KEYS = st.sampled_from(["a", "b", "it's", "x]"])
TREES = st.recursive(
    st.just(0),
    lambda inner: st.lists(inner, min_size=1, max_size=3) | st.dictionaries(KEYS, inner, min_size=1, max_size=3),
)


@seeded()
@given(TREES, st.randoms(use_true_random=False))
def test_outputs_pair_by_key_in_any_order_and_by_position_in_lists(tree, random):
    numbers = iter(range(1000))

    def rebuilt(node, leaf, shuffle):
        if isinstance(node, dict):
            items = random.sample(list(node.items()), len(node)) if shuffle else node.items()
            return {key: rebuilt(value, leaf, shuffle) for key, value in items}
        return [rebuilt(value, leaf, shuffle) for value in node] if isinstance(node, list) else leaf(node)

    numbered = rebuilt(tree, lambda _: next(numbers), False)
    theirs, ours = dict(named_leaves(numbered)), dict(named_leaves(rebuilt(numbered, lambda n: n, True)))
    assert {name: theirs[other] for name, other in pair_outputs(list(theirs), list(ours)).items()} == ours


@pytest.mark.parametrize(
    ("theirs", "ours", "paired"),
    [
        ([".values", ".indices"], [".top", ".where"], [".values", ".indices"]),
        ([".a", ".b"], ["[0]", "[1]"], [".a", ".b"]),
        (["['a']", "['b']"], [".b", ".a"], ["['b']", "['a']"]),
        (["[0]", "[1][0]", "[1][1]"], ["[0]", "[1]", "[2]"], ["[0]", "[1][0]", "[1][1]"]),
        (["['a']"], [""], ["['a']"]),
        (["['a']", "['b']"], ["['a']", "['c']"], None),
    ],
)
def test_outputs_in_other_forms(theirs, ours, paired):
    assert pair_outputs(theirs, ours) == (paired and dict(zip(ours, paired, strict=True)))


@seeded(200)
@given(st.floats(0.01, 100), st.integers(1, 14))
def test_a_shorter_number_is_lengthened_only_if_float32_cannot_tell_the_two_apart(seed, digits):
    long = float(np.sqrt(seed))
    short = float(f"{long:.{digits}g}")
    assume(len(repr(long)) > 16 and abs(short - 1) > 1e-3)
    found = longer_forms({short}, {long})
    assert all(abs(a - b) <= 2**-23 * a for a, b in found.items())
    assert not found or digits >= 7
    if len(repr(short).replace(".", "").strip("0")) >= 8:
        assert found == {short: long}


def test_a_number_that_is_meant_as_written_is_not_lengthened():
    assert not longer_forms({1.0, 0.5, 1e-5}, {1 + 1e-11, 0.50000000001, 1.0000000001e-5})
