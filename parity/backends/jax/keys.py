"""Finds a random key that serves twice, within one call of the port or in two."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from parity.backends.jax.program import Program, Step
from parity.backends.jax.taps import PASSED_KEY
from parity.core.report import Fault
from parity.core.words import place


def reused_keys(program: Program, draws: Sequence[Step], args: list[Any], updates: Mapping[int, int]) -> list[Fault]:
    """`updates` gives, for the number of each argument that a call changes, the variable that holds its new value.

    A draw whose key the caller passed in may repeat from call to call, since that is the caller's choice.
    """
    if not draws:
        return []
    later = [*args[:-1], jax.random.key(1)]
    for number, variable in updates.items():
        if not jnp.issubdtype(args[number].dtype, jnp.inexact):
            (later[number],) = program.values_of([variable], args)
    own = [step for step in draws if all(label.kind != PASSED_KEY for label in program.labels_before(step.inputs[:1]))]
    users: dict[bytes, tuple[int, str]] = {}
    for call, (steps, given) in enumerate([(draws, args), (own, later)]):
        for step, key in zip(steps, program.values_of([step.inputs[0] for step in steps], given), strict=True):
            data = np.asarray(jax.random.key_data(key))
            for row in data.reshape(-1, data.shape[-1]):
                if earlier := users.get(row.tobytes()):
                    what = f"a draw in {place(earlier[1])}" if earlier[0] == call else "the call before"
                    return [Fault(step.scope, f"the port draws here with the same key as {what}").at(step.origin.site)]
                users[row.tobytes()] = call, step.scope
    return []
