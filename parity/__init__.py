"""Proves that a Flax NNX port computes what its torch original computes, or says where and why it does not.

Names load on first use, so that importing this package loads neither torch nor JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from parity.comparison import assert_parity as assert_parity
    from parity.comparison import compare as compare
    from parity.declarations import Deviation as Deviation
    from parity.declarations import Port as Port
    from parity.declarations import Raises as Raises
    from parity.declarations import Replay as Replay
    from parity.declarations import options as options
    from parity.gate.checking import check as check
    from parity.inputs import floats as floats
    from parity.inputs import integers as integers
    from parity.inputs import mask as mask
    from parity.inputs import positive as positive
    from parity.report import Report as Report
    from parity.settings import Settings as Settings
    from parity.weights_transfer import export as export
    from parity.weights_transfer import transplant as transplant

_NAMES = {
    "comparison": ["assert_parity", "compare"],
    "declarations": ["Deviation", "Port", "Raises", "Replay", "options"],
    "gate.checking": ["check"],
    "inputs": ["floats", "integers", "mask", "positive"],
    "report": ["Report"],
    "settings": ["Settings"],
    "weights_transfer": ["export", "transplant"],
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'parity' has no attribute {name!r}")
    from parity.installation import check_installation

    check_installation()
    return getattr(importlib.import_module(f"parity.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
