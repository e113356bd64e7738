import numpy as np
import pytest

from chronax.blocking import block_size, map_blocks


@pytest.mark.parametrize(("pad", "sizes"), [(True, [3, 3, 3]), (False, [3, 3, 1])])
def test_blocks_have_one_size_unless_padding_is_off(pad, sizes):
    seen = []

    def double(block):
        seen.append(len(block["x"]))
        return 2 * block["x"]

    result = map_blocks(double, {"x": np.arange(7), "unused": None}, 3, pad=pad)
    assert result.tolist() == [0, 2, 4, 6, 8, 10, 12]
    assert seen == sizes


@pytest.mark.parametrize(("windows", "size"), [([np.ones(2), np.ones(3)], 2), (np.ones(0), 2), (np.ones(2), 0)])
def test_bad_blocks_are_refused(windows, size):
    with pytest.raises(ValueError, match="Blocks need a size of at least 1, and arrays that share a first axis"):
        map_blocks(np.negative, windows, size)


def test_longer_windows_make_smaller_blocks():
    assert [block_size(steps) for steps in (1, 120, 720, 10**6)] == [64, 32, 4, 1]
