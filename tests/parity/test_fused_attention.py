import jax
import numpy as np
import pytest
from torch.nn.functional import scaled_dot_product_attention

import parity
from tests.twins import Flax, Torch, normal


@pytest.mark.parametrize(("error", "ok"), [(0, True), (1e-12, False)])
def test_large_scores_do_not_blur_the_float64_reference(error, ok):
    """The fused kernel's gradient is as coarse as its largest score. In float32 this case happens to round well."""
    scores = np.float32([60000, 59983]).reshape(1, 1, 2, 1)
    reference = Torch(lambda m, v: scaled_dot_product_attention(v.new_ones(1, 1, 1, 1), v.new_tensor(scores), v))
    port = Flax(lambda m, v: jax.nn.softmax(scores.mT.astype(v.dtype)) @ v * (1 + error))
    report = parity.compare(reference, port, normal(1, 1, 2, 1), probes=False)
    assert report.ok == ok, report
