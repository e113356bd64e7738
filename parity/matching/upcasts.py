"""Finds a missing upcast: a value that the port holds in half precision, and that the reference never rounds to it.

The error of one such value may be too small to show in an output until an input is long or large enough. Its type shows
it in any case.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from parity.core.flows import Flow, Held, Operation, Role, Value
from parity.matching.twins import Twins, fingerprint

_SAME = 2e-6  # the port's trace is the one that really runs, so its numbers are rounded to float32


class Downcast(NamedTuple):
    """The port's `operation` gives or takes a value in half precision, whose twin is `held` in float32."""

    operation: Operation
    held: Held


def how_held(exact: Flow, native: Flow) -> list[Held]:
    """How the reference holds each value of its float64 flow when it really runs, which is the `native` flow.

    A value is wide only if the code asked for that, by a cast or by building a table. Under autocast, much else is in
    float32 merely because the weights are.
    """
    upcast, rounded = set[Value](), set[Value]()
    for operation in native.operations:
        is_cast = operation.name == "_to_copy" and any(
            v.narrow or v.elements.dtype.kind != "f" for v in operation.operands
        )
        is_asked = is_cast or not upcast.isdisjoint(operation.activations)
        upcast.update(v for v in operation.results if not v.narrow and (is_asked or not v.role.is_activation))
        is_exact = operation.moves and any(value.narrow or value in rounded for value in operation.operands)
        rounded.update(operation.results if is_exact else ())
    for operation in reversed(native.operations):
        if operation.moves or operation.name == "cat":
            rounded.update(operation.operands if any(v.narrow or v in rounded for v in operation.results) else ())
    found, theirs = [], dict(_numbered(native))
    for name, operation in _numbered(exact):
        twin = theirs.get(name, operation)
        pairs = zip((*operation.results, *operation.operands), (*twin.results, *twin.operands), strict=False)
        for value, real in (
            (a, b) for a, b in pairs if a.size and Role.WEIGHT is not a.role and a.elements.dtype.kind == "f"
        ):
            is_wide = (
                twin is not operation and not real.narrow and real not in rounded and (real in upcast or not real.role)
            )
            site = operation.site and operation.site.opening
            found.append(
                Held(fingerprint(value.elements), is_wide, operation.scope, str(site or ""), site.text if site else "")
            )
    return list(dict.fromkeys(found))


def downcasts(port: Flow, reference: list[Held]) -> Iterator[Downcast]:
    """`port` is computed in float64, and says of each value whether it is really in half precision."""
    twins, seen = Twins.of_prints(((held, held.fingerprint) for held in reference), _SAME), set[Value]()
    for operation in port.operations:
        for value in (each for each in (*operation.operands, *operation.results) if each.narrow and each not in seen):
            seen.add(value)
            if value.size > 2 and value.role is not Role.WEIGHT and len(np.unique(value.elements)) > 2:
                found = twins.of(value.elements)
                yield from [Downcast(operation, found[0])] if found and all(held.is_wide for held in found) else []


def _numbered(flow: Flow) -> Iterator[tuple[Any, Operation]]:
    """The operations that compute, each under a name that it has in a run of any precision."""
    counts = Counter[Any]()
    for operation in (each for each in flow.operations if not each.moves):
        name = operation.scope, operation.site, operation.name, operation.is_inner
        counts[name] += 1
        yield (name, counts[name]), operation
