"""The usual porting script, against which the harness is measured on planted faults."""

from types import ModuleType

import numpy as np
import torch


def usual_script(example_module: ModuleType) -> bool:
    """Whether an example's port passes one float32 call in eval mode, with initial weights and a tolerance of 1e-4."""
    torch.manual_seed(0)
    reference = example_module.tiny().eval()
    inputs = example_module.example()
    with torch.no_grad():
        expected = reference(**inputs)[0].numpy()
    return bool(np.allclose(example_module.predict(reference, inputs), expected, atol=1e-4, rtol=1e-4))
