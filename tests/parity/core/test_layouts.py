import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from parity.core.layouts import layouts


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.integers(1, 3), min_size=2, max_size=4), st.data())
def test_any_permutation_with_merged_axes_is_found_both_ways(shape, data):
    array = np.arange(np.prod(shape)).reshape(shape)
    moved = array.transpose(data.draw(st.permutations(range(len(shape)))))
    moved = moved.reshape(-1, *moved.shape[data.draw(st.integers(1, len(shape))) :])
    for source, target in ((array, moved), (moved, array)):
        assert any(np.array_equal(layout.apply(source), target) for layout in layouts(source.shape, target.shape))


def test_other_sizes_have_no_layout():
    assert not layouts((2, 3), (2, 4))
