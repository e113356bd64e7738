import jax
import numpy as np
import pytest
import torch
from flax import nnx

from chronax.models import NHITS
from chronax.models.nhits import DIALECTS, InterpolationBasis
from chronax_reference.neuralforecast import build
from parity.weights_transfer import transplant


def test_only_upstreams_dialect_misplaces_a_nearest_knot():
    """The fault is in float32 alone, so the suite, whose verdict comes from float64, cannot state it."""
    pytest.importorskip("neuralforecast")
    options = {"h": 82, "input_size": 2, "mlp_units": [[2, 2]], "stack_types": ["identity"]}
    options |= {"n_freq_downsample": [40], "interpolation_mode": "nearest"}
    windows = {"insample_y": np.float32([[[1], [2]]]), "insample_mask": np.ones((1, 2, 1), np.float32)}
    reference = build("NHITS", **options, random_seed=0)
    absent = dict.fromkeys(["futr_exog", "hist_exog", "stat_exog"])
    expected = reference(jax.tree.map(torch.from_numpy, windows) | absent).detach().numpy()

    def differing_steps(dialect):
        model = NHITS(**options, dialect=dialect, rngs=nnx.Rngs(0))
        transplant(reference, model)
        return np.flatnonzero(np.abs(nnx.jit(NHITS.__call__)(model, windows) - expected) > 1e-5).tolist()

    assert differing_steps("neuralforecast") == []
    assert differing_steps("default") == [41]


def test_cubic_interpolation_treats_each_output_alike():
    def forecast(theta, outputs):
        return jax.jit(InterpolationBasis(1, 7, outputs, "cubic", DIALECTS["default"]))(np.float32([theta]))[1]

    apart = np.concatenate([forecast([0, 1, 5, 2], 1), forecast([0, 3, -1, 4], 1)], axis=-1)
    np.testing.assert_allclose(forecast([0, 1, 5, 2, 3, -1, 4], 2), apart, atol=1e-6)
