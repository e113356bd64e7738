"""Finds the line of the user's code that an equation of a jaxpr comes from."""

import functools
from typing import Any, NamedTuple

from parity.core.branches import Site, site_at
from parity.core.errors import in_harness, is_users_file

_is_users, _is_ours = functools.cache(is_users_file), functools.cache(in_harness)


class Origin(NamedTuple):
    """`site` is the user's innermost expression. It is also the `layer`, if it calls a layer of Flax or Equinox."""

    site: Site | None = None
    layer: Site | None = None


def origin_of(equation: Any, outer: Origin) -> Origin:
    """A traceback ends at the nearest `jit`, so an equation inside one of JAX's own functions has that of `outer`."""
    traceback, in_layer = equation.source_info.traceback, False
    for code, offset in zip(*traceback.raw_frames(), strict=True) if traceback else ():
        if _is_users(code.co_filename):
            site = site_at(code, offset)
            return Origin(site, site if in_layer else None)
        if code.co_name == "_function" and _is_ours(code.co_filename):  # beyond it is the caller of the harness
            break
        in_layer |= code.co_name == "__call__" and any(name in code.co_filename for name in ("flax", "equinox"))
    return outer
