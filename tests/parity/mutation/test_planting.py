import dataclasses

import jax
import pytest
from flax import nnx
from torch import nn
from typer.testing import CliRunner

import parity
from chronax.layers.linear import Linear
from chronax.layers.norms import BatchNorm, LayerNorm
from parity.checks.mutation.hosts import NotRight
from parity.checks.mutation.planting import mutate
from parity.checks.mutation.scores import Fate, status
from parity.cli import app
from parity.core import tolerance
from parity.core.report import Status
from parity.diagnosis import location
from parity.diagnosis.edits.edit import Flaw, Side
from parity.reporting.mutants import summary


class Theirs(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2, self.dense = nn.LayerNorm(4), nn.LayerNorm(4), nn.Linear(4, 4)
        self.batch, self.dropout, self.gelu = nn.BatchNorm1d(4), nn.Dropout(0.25), nn.GELU()

    def forward(self, x):
        return self.batch(self.norm2(self.dropout(self.gelu(self.dense(self.norm1(x))))))


class Ours(nnx.Module):
    def __init__(self, rngs, approximate=False):
        self.norm1, self.norm2, self.dense = LayerNorm(4), LayerNorm(4), Linear(4, 4, rngs=rngs)
        self.batch, self.dropout, self.approximate = BatchNorm(4), nnx.Dropout(0.25, rngs=rngs), approximate

    def __call__(self, x):
        return self.batch(self.norm2(self.dropout(jax.nn.gelu(self.dense(self.norm1(x)), self.approximate))))


def block(**fields):
    sides = {"reference": lambda c: Theirs(), "port": lambda c, rngs: Ours(rngs), "inputs": lambda c: [(5, 4)]}
    return parity.Port(**sides | fields)


def run(port, limit, side=Side.REFERENCE):
    return list(mutate({"block": port}, limit, sides=[side]))


def flaws(mutants, fate):
    return {mutant.edit.flaw for mutant in mutants if mutant.fate is fate}


def test_a_full_suite_locates_every_kind_and_the_usual_script_does_not():
    mutants = run(block(), 16)
    assert {mutant.fate for mutant in mutants} - {Fate.INERT} == {Fate.LOCATED}
    assert len(flaws(mutants, Fate.LOCATED)) >= 14
    usual = {mutant.edit.flaw for mutant in mutants if mutant.usual}
    assert {Flaw.KERNEL, Flaw.ACTIVATION} <= usual
    assert usual.isdisjoint({Flaw.MOMENTUM, Flaw.RUNNING_VARIANCE, Flaw.DROPOUT_RATE, Flaw.GRADIENT, Flaw.SWAP})
    assert status(mutants) is Status.PARITY


def test_mutants_in_the_port_are_located():
    mutants = run(block(), 3, Side.PORT)
    assert all(mutant.edit.side is Side.PORT for mutant in mutants)
    assert [mutant.fate for mutant in mutants if mutant.fate is not Fate.INERT] == [Fate.LOCATED] * 3


def test_a_one_pass_variance_is_planted_in_the_port_where_only_float32_has_to_show_it():
    (mutant,) = run(block(reference=lambda c: nn.LayerNorm(4), port=lambda c, rngs: LayerNorm(4)), 1, Side.PORT)
    assert (mutant.edit.flaw, mutant.fate, mutant.usual) == (Flaw.VARIANCE_FORM, Fate.LOCATED, False)


def test_a_weak_suite_misses():
    mutants = run(block(modes=["eval"], weights="trained"), 16)
    assert {Flaw.MOMENTUM, Flaw.RUNNING_VARIANCE, Flaw.DROPOUT_RATE} <= flaws(mutants, Fate.MISSED)
    assert status(mutants) is Status.MISMATCH
    assert "MISSED: block, batch of the reference: the running variance" in "\n".join(summary(mutants))


def test_a_lax_tolerance_shows_as_misses_and_not_as_mutants_that_change_nothing(monkeypatch):
    monkeypatch.setattr(tolerance, "MULTIPLE", dict.fromkeys(tolerance.MULTIPLE, 1e30))
    assert {mutant.fate for mutant in run(block(modes=["eval"]), 2)} == {Fate.MISSED}


def test_a_wrong_location_is_counted_as_one(monkeypatch):
    fault = location._fault
    monkeypatch.setattr(location, "_fault", lambda *args: dataclasses.replace(fault(*args), path="elsewhere"))
    mutants = run(block(modes=["eval"]), 4)
    assert flaws(mutants, Fate.MISPLACED)
    assert "the gate names elsewhere" in "\n".join(summary(mutants))


def test_a_mutant_that_changes_nothing_is_counted_apart():
    class Rectifier(nnx.Module):
        def __call__(self, x):
            return jax.nn.relu(x)

    port = parity.Port(reference=lambda c: nn.ReLU(), port=lambda c, rngs: Rectifier(), inputs=lambda c: [(5, 4)])
    mutants = run(port, 100)
    (inert,) = (mutant for mutant in mutants if mutant.fate is Fate.INERT)
    assert inert.edit.now == "put through an extra relu"
    assert f"Of {len(mutants) - 1} mutants, the gate catches {len(mutants) - 1} (100%)" in "\n".join(summary(mutants))
    assert status([inert]) is status([]) is Status.UNCHECKED


def test_a_port_that_fails_by_itself_is_refused():
    with pytest.raises(NotRight, match=r"with none, for the config .* does not pass"):
        run(block(port=lambda c, rngs: Ours(rngs, approximate=True)), 1)


SUITE = """
import parity
from flax import nnx
from torch import nn

sides = dict(
    reference=lambda c: nn.Dropout(0.25), port=lambda c, rngs: nnx.Dropout(0.25, rngs=rngs), inputs=lambda c: [(5, 4)]
)
strong, weak = parity.Port(**sides), parity.Port(**sides, modes=["eval"])
crash = parity.Raises(reason="", error=KeyError, match="x", reference=sides["reference"], inputs=sides["inputs"])
"""


def test_the_command(tmp_path):
    (tmp_path / "mutated_suite.py").write_text(SUITE)

    def command(name, *options):
        return CliRunner().invoke(app, ["mutate", "--port", f"{tmp_path}/mutated_suite.py::{name}", *options])

    strong = command("strong", "--limit", "5")
    assert strong.exit_code == Status.PARITY
    assert "Of 5 mutants, the gate catches 5 (100%)" in strong.stdout
    assert "Planted in the NNX port: 1. Planted in the torch reference" in strong.stdout
    assert command("weak", "--limit", "6", "--side", "reference").exit_code == Status.MISMATCH
    assert "crash is a Raises" in str(command("crash").exception)
    assert command("strong", "--limit", "0").exit_code == Status.UNCHECKED
