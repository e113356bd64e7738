import jax
import jax.numpy as jnp
import numpy as np
import pytest

from chronax.blocking import VALUES_A_BLOCK, block_size, in_threads, map_blocks


@pytest.mark.parametrize(("pad", "sizes"), [(True, [3, 3, 3]), (False, [3, 3, 1])])
def test_blocks_have_one_size_unless_padding_is_off(pad, sizes):
    seen = []

    def double(block):
        seen.append(len(block["x"]))
        return 2 * block["x"]

    result = map_blocks(double, {"x": np.arange(7), "unused": None}, 3, pad=pad)
    assert result.tolist() == [0, 2, 4, 6, 8, 10, 12]
    assert seen == sizes


@pytest.mark.parametrize("windows", [[np.ones(2), np.ones(3)], np.ones(0), np.ones(()), {}])
def test_windows_need_a_common_first_axis(windows):
    with pytest.raises(ValueError, match="Windows must be arrays that share a first axis that is not empty"):
        map_blocks(np.negative, windows, 2)


def test_a_block_holds_a_window():
    with pytest.raises(ValueError, match="size must be at least 1"):
        map_blocks(np.negative, np.ones(2), 0)


@pytest.mark.parametrize(("windows_that_fit", "size"), [(128, 100), (16, 16), (15, 8), (0.25, 1)])
def test_wider_products_make_smaller_blocks(windows_that_fit, size):
    weights = jax.ShapeDtypeStruct((3, int(VALUES_A_BLOCK / windows_that_fit)), jnp.float32)
    traced = jax.make_jaxpr(jax.jit(jnp.matmul))(np.ones((100, 3)), weights)
    assert block_size(traced, 100) == (size if jax.default_backend() == "cpu" else 100)


def test_threads_keep_the_order_and_the_callers_settings():
    def run(item):
        return jnp.asarray(item / 3), jax.config.jax_default_matmul_precision

    with jax.enable_x64(), jax.default_matmul_precision("highest"):
        results = in_threads(run, range(5), 2)
    assert [(float(value), precision) for value, precision in results] == [(item / 3, "highest") for item in range(5)]
