"""Checks that a JAX port computes what its torch original computes, or says where and why it does not.

Names load on first use, so that importing this package loads neither torch nor JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

from parity.core.report import Report as Report
from parity.reporting import rendering

Report.renderer = rendering

if TYPE_CHECKING:
    from parity.cases.inputs import call as call
    from parity.cases.inputs import floats as floats
    from parity.cases.inputs import integers as integers
    from parity.cases.inputs import mask as mask
    from parity.cases.inputs import positive as positive
    from parity.cases.inputs import returned as returned
    from parity.checks.comparison import assert_parity as assert_parity
    from parity.checks.comparison import compare as compare
    from parity.checks.declarations import Deviation as Deviation
    from parity.checks.declarations import Port as Port
    from parity.checks.declarations import Raises as Raises
    from parity.checks.declarations import Replay as Replay
    from parity.checks.declarations import options as options
    from parity.checks.gate import check as check
    from parity.core.settings import Settings as Settings
    from parity.weights_transfer import export as export
    from parity.weights_transfer import transplant as transplant

_NAMES = {
    "checks.comparison": ["assert_parity", "compare"],
    "checks.declarations": ["Deviation", "Port", "Raises", "Replay", "options"],
    "checks.gate": ["check"],
    "cases.inputs": ["call", "floats", "integers", "mask", "positive", "returned"],
    "core.report": ["Report"],
    "core.settings": ["Settings"],
    "weights_transfer": ["export", "transplant"],
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'parity' has no attribute {name!r}")
    from parity.core.installation import check_installation

    check_installation()
    return getattr(importlib.import_module(f"parity.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
