"""The Informer and its torch reference against recordings of Informer2020, TSLib and TFB."""

from pathlib import Path
from typing import Any

import parity
from chronax.models import informer
from chronax_reference import informer as reference
from parity.suites.positions import POSITION_TABLE


def recordings(upstream: str) -> dict[str, Any]:
    files = sorted(Path(__file__).with_name("recordings").glob(f"{upstream}-*.safetensors"))
    return {"files": files, "constants": POSITION_TABLE}


def port(upstream: str) -> parity.Replay:
    return parity.Replay(
        upstream, port=lambda c, rngs: informer.from_upstream(upstream, c, rngs=rngs), **recordings(upstream)
    )


def torch_reference(upstream: str) -> parity.Replay:
    return parity.Replay(upstream, port=lambda c, rngs: reference.from_upstream(upstream, c), **recordings(upstream))


informer2020 = port("informer2020")
tslib = port("tslib")
tfb = port("tfb")

reference_informer2020 = torch_reference("informer2020")
reference_tslib = torch_reference("tslib")
reference_tfb = torch_reference("tfb")
