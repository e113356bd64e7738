"""Writes the suite of a skeleton: a declaration for each block, leaves first, and then the whole model."""

import re
from collections.abc import Mapping, Sequence

from parity.porting.blocks import Block
from parity.porting.code import docstring, enclosed, literal
from parity.porting.formulas import Options

_TEMPLATE = """{heading}

import sys
from pathlib import Path

import parity
{helpers}from parity.suites.forecasters import forecaster, port
{tables}
sys.path.insert(0, str(Path(__file__).parent))
from {module} import {name}

{blocks}# As the port takes more options, list more values: the gate covers each.
{model}
"""


def suite(
    module: str,
    blocks: Sequence[Block],
    calls: Mapping[str, list[str] | None],
    options: Options,
    windows: Options,
    *,
    tables: bool,
) -> str:
    """`module` is where the skeleton is imported from, and `windows` what a config holds beside the options.

    With `tables`, the model holds position tables, which the reference builds in float32.
    """
    *inner, top = blocks
    constants = ["constants=POSITION_TABLE"] * tables
    declared: list[str] = []
    left_out: list[str] = []
    for block in inner:
        path = next((path for path in block.paths if calls.get(path) is not None), None)
        if path is None:
            left_out.append(block.name)
            continue
        label = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", block.name).strip("_").lower()
        arguments = [literal(path), *(calls[path] or ()), *constants]
        declared.append(enclosed(f"block_{len(declared) + 1:02}_{label} = block(", arguments))
    config = enclosed("CONFIG = {", (f"{literal(key)}: {literal(value)}" for key, value in options.items()), "}")
    opening = f"{config}\nblock = blocks_of({literal(top.name)}, {top.name}, CONFIG)\n\n"
    choices = enclosed("parity.options(", (f"{key}=[{literal(x)}]" for key, x in {**options, **windows}.items()))
    return _TEMPLATE.format(
        heading=docstring(
            f"{top.name} against neuralforecast: its blocks, leaves first, and then the whole model.",
            f"Checked only as part of the model, if it calls them: {', '.join(left_out)}." if left_out else "",
        ),
        helpers="from parity.suites.blocks import blocks_of\n" if declared else "",
        tables="from parity.suites.positions import POSITION_TABLE\n" * tables,
        module=module,
        name=top.name,
        blocks=opening + "\n".join(declared) + "\n\n" if declared else "",
        model="model = "
        + enclosed("forecaster(", [literal(top.name), f"port=port({top.name})", f"configs={choices}", *constants]),
    )
