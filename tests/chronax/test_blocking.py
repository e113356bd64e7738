import threading
from unittest import mock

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


def size_for(function, *shapes, weights=0):
    """The block for 100 windows, on a CPU."""
    traced = jax.make_jaxpr(jax.jit(function))(*(jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes))
    with mock.patch("jax.default_backend", return_value="cpu"):
        return block_size(traced, 100, [jax.ShapeDtypeStruct((weights,), jnp.float32)])


@pytest.mark.parametrize(("windows_that_fit", "size"), [(128, 100), (16, 16), (15, 8), (0.25, 1)])
def test_wider_products_make_smaller_blocks(windows_that_fit, size):
    width = int(VALUES_A_BLOCK / windows_that_fit)
    assert size_for(jnp.matmul, (100, 3), (3, width)) == size_for(jnp.matmul, (100, width), (width, 3)) == size


@pytest.mark.parametrize(("steps", "size"), [(19, 100), (20, 32)])
def test_a_long_job_is_split_though_it_fits_the_cache(steps, size):
    def loop(x, weights):
        return jax.lax.scan(lambda x, _: (x @ weights, None), x, length=steps)

    width = VALUES_A_BLOCK // 1000  # each step, and the loop's result, is a tenth of a block
    assert size_for(loop, (100, width), (width, width)) == size


@pytest.mark.parametrize(("weights_in_windows", "size"), [(16, 16), (17, 32), (65, 100)])
def test_a_block_is_no_smaller_than_the_weights(weights_in_windows, size):
    width = VALUES_A_BLOCK // 8
    assert size_for(jnp.matmul, (100, 3), (3, width), weights=weights_in_windows * width) == size


@pytest.mark.parametrize("fails_in_the_caller", [False, True])
def test_an_error_in_any_thread_reaches_the_caller(fails_in_the_caller):
    caller, both_have_one = threading.current_thread(), threading.Barrier(2, timeout=60)

    def run(item):
        both_have_one.wait()
        if (threading.current_thread() is caller) == fails_in_the_caller:
            raise KeyError("this block")

    with pytest.raises(KeyError, match="this block"):
        in_threads(run, range(2), 2)


def test_threads_may_start_threads():
    assert in_threads(lambda count: sum(in_threads(abs, range(count), 2)), range(2, 6), 2) == [1, 3, 6, 10]


def test_threads_keep_the_order_and_the_callers_settings():
    def run(item):
        return jnp.asarray(item / 3), jax.config.jax_default_matmul_precision

    with jax.enable_x64(), jax.default_matmul_precision("highest"):
        results = in_threads(run, range(5), 2)
    assert [(float(value), precision) for value, precision in results] == [(item / 3, "highest") for item in range(5)]
