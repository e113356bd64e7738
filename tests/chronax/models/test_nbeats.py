import jax
import numpy as np
import pytest
from flax import nnx

from chronax.models import NBEATS
from chronax_reference.neuralforecast import build

FAMILIES = ["polynomial", "legendre", "chebyshev", "changepoint", "linear_hat", "piecewise_linear", "spline"]


@pytest.mark.parametrize(
    "options",
    [{"stack_types": ["trend"], "basis": family, "n_basis": degree} for family in FAMILIES for degree in (3, 5)]
    + [{"stack_types": ["seasonality"], "n_harmonics": n, "h": h} for n, h in [(1, 2), (1, 7), (2, 6), (3, 7)]],
    ids=str,
)
def test_a_new_model_has_upstreams_curves(options):
    """A transplant overwrites the curves, so the suite cannot see them."""
    pytest.importorskip("neuralforecast")
    options = {"h": 6, "input_size": 11, "mlp_units": [[2, 2]], **options}
    theirs = build("NBEATS", **options).blocks[0].basis
    ours = jax.jit(lambda: NBEATS(**options, rngs=nnx.Rngs(0)).blocks[0].basis)()
    np.testing.assert_allclose(ours.backcast_basis[...], theirs.backcast_basis, atol=1e-7)
    np.testing.assert_allclose(ours.forecast_basis[...], theirs.forecast_basis, atol=1e-7)


def test_an_abstract_model_allocates_no_curves():
    model = nnx.eval_shape(lambda: NBEATS(10**6, 10**6, rngs=nnx.Rngs(0)))
    assert model.blocks[2].basis.backcast_basis.shape == (2 * (10**6 - 1), 10**6)
