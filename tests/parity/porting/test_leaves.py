import pytest
from torch import nn

import parity
from parity.porting.formulas import Formulas
from parity.porting.skeleton import Skeleton

LEAVES = {
    "grouped convolution": (lambda: nn.Conv1d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2), True),
    "circular convolution": (lambda: nn.Conv1d(4, 6, 3, padding=1, padding_mode="circular", bias=False), True),
    "batch norm": (lambda: nn.BatchNorm1d(4, eps=1e-3, momentum=0.3), True),
    "recurrent": (lambda: nn.RNN(7, 3, nonlinearity="relu", bias=False, batch_first=True), False),
}


@pytest.mark.parametrize("name", LEAVES)
def test_a_ready_made_layer_equals_torchs_and_starts_as_it_does(name):
    leaf, channels_last = LEAVES[name]
    model, written = nn.ModuleDict({"leaf": leaf()}), {}
    exec(Skeleton(model, Formulas(model, lambda options: model, {}), [], [], ["leaf"]).source, written)
    declaration = parity.Port(
        reference=lambda c: leaf(),
        port=lambda c, rngs: written["ModuleDict"](rngs=rngs).leaf,
        inputs=lambda c: [parity.floats(2, 4, 7)],
        channels_last=channels_last,
        modes=["train"],
    )
    report = parity.check(declaration)
    assert report.ok, str(report)
