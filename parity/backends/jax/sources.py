"""Finds the line of the user's code that an equation of a jaxpr comes from."""

from typing import Any, NamedTuple

from parity.core.branches import Site, site_at
from parity.core.errors import in_harness, is_users_file


class Origin(NamedTuple):
    """`site` is the user's innermost expression. It is also the `layer`, if it calls a layer of Flax or Equinox."""

    site: Site | None = None
    layer: Site | None = None
    calls: tuple[Site, ...] = ()  # the user's calls that lead to it, the innermost first


def origin_of(equation: Any, outer: Origin) -> Origin:
    """A traceback ends at the nearest `jit` or `scan`, and goes on in `outer`, which is that equation's origin."""
    traceback, in_layer, sites = equation.source_info.traceback, False, []
    for code, offset in zip(*traceback.raw_frames(), strict=True) if traceback else ():
        if is_users_file(code.co_filename):
            sites.append(site_at(code, offset))
        elif code.co_name == "_function" and in_harness(code.co_filename):  # beyond it is the caller of the harness
            break
        elif code.co_name == "__call__" and not sites:
            in_layer |= any(name in code.co_filename for name in ("flax", "equinox"))
    if not sites:
        return outer
    return Origin(sites[0], sites[0] if in_layer else None, (*sites[1:], *filter(None, [outer.site]), *outer.calls))
