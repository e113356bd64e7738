"""Takes an optax transformation's steps on the port's own tree of parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import optax

from chronax.transplant import Plan
from parity.backends.jax.adapter import Adapter, Path
from parity.backends.jax.compiling import quick_jit
from parity.backends.jax.program import Program
from parity.core.case import Arrays
from parity.core.errors import pass_on
from parity.core.numerics import Precision


def optax_steps(
    transformation: Any, adapter: Adapter, plan: Plan, weights: Arrays, history: Sequence[Arrays]
) -> tuple[Sequence[Arrays], Precision]:
    """The reference's tensors after a step with each of the gradients in `history`, and the precision of the steps."""
    values = {path: value for path, value in plan.forward(weights).items() if path in adapter.trained}
    whole = plan.backward(values)
    own = [path for path in values if all(key in whole for key in plan.sources[path])]
    zeros = {key: np.zeros_like(value) for key, value in weights.items()}

    def tree(flat: Mapping[Path, np.ndarray]) -> Any:
        return adapter.tree({path: Precision.FLOAT64.cast(np.asarray(value)) for path, value in flat.items()})

    def gradient(gradients: Arrays) -> Any:
        moved = {path: plan.formulas[path].forward(zeros | dict(gradients)) for path in own}
        return tree({path: moved.get(path, np.zeros_like(value)) for path, value in values.items()})

    @quick_jit
    def step(parameters: Any, state: Any, gradients: Any) -> tuple[Any, Any]:
        updates, state = pass_on(transformation.update, gradients, state, parameters)
        return pass_on(optax.apply_updates, parameters, updates), state

    parameters, path = tree(values), []
    with jax.enable_x64(True):
        state = pass_on(quick_jit(transformation.init), parameters)
        rounds = Program(step.trace(parameters, state, gradient(history[0])).jaxpr).narrow_places()
        for gradients in history:
            parameters, state = step(parameters, state, gradient(gradients))
            path.append(plan.backward(adapter.flat(parameters)))
    return path, Precision.FLOAT32 if rounds else Precision.FLOAT64
