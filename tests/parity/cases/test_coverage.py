"""What a report says was not reached, and what a user can say about inputs, outputs and sequences."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import nnx
from torch import nn

import parity
from parity.cases.configs import cover, draw_pool
from parity.cases.profiles import PROFILES
from parity.checks.mutation.planting import mutate
from parity.checks.mutation.scores import Fate
from parity.core.report import Status
from parity.diagnosis.edits.edit import Flaw, Side
from tests.parity.cases.test_unexercised import KINDS, ONES, PADDED, X, attend, attended, future, outside
from tests.twins import Flax, Torch, linear

EVAL = {"modes": ["eval"]}


def bounded(m, x):
    return x.tanh().clamp(max=2)


def bounded_port(m, x, spare):
    y = jnp.tanh(x)
    y = jnp.where(y > 3, 0, y)
    return jnp.maximum(y, -2)  # unreachable: a tanh is above -1


class Spare(Torch):
    def __init__(self):
        super().__init__(lambda m, x, spare: bounded(m, x), fc=nn.Linear(4, 4, bias=False))


def test_branches_inputs_and_weights_that_no_case_reached_are_listed_with_their_lines(tmp_path):
    report = parity.compare(Spare(), Flax(bounded_port, fc=linear(use_bias=False)), X, X, **EVAL)
    assert [(each.kind, each.what, each.text, each.reason) for each in report.unreached] == [
        ("branch", "the reference's upper bound never applied", "return x.tanh().clamp(max=2)", None),
        ("branch", "the port's comparison was always false", "y = jnp.where(y > 3, 0, y)", None),
        ("branch", "the port's lower bound never applied", report.unreached[2].text, "a tanh is above -1"),
        ("input", "args[1] affected nothing", "def __init__(self):", None),
        ("weight", "fc.weight affected nothing", "def __init__(self):", None),
    ]
    assert report.unreached[0].source == f"test_coverage.py:{bounded.__code__.co_firstlineno + 1}"
    assert "; 5 unreached;" in str(report).splitlines()[0]
    for suffix, shown in {"md": "| 5 |", "html": "<td>5</td>", "txt": "5 unreached"}.items():
        report.save(tmp_path / f"r.{suffix}")
        assert shown in (tmp_path / f"r.{suffix}").read_text()
    report.save(tmp_path / "r.json")
    assert len(json.loads((tmp_path / "r.json").read_text())["reports"][0]["unreached"]) == 5


def test_a_port_can_require_its_branches_to_be_reached():
    declaration = parity.Port(
        reference=lambda c: Torch(lambda m, x, spare: x.tanh()),
        port=lambda c, rngs: Flax(bounded_port),
        inputs=lambda c: [(2, 3), None],
    )
    assert parity.check(declaration).ok
    report = parity.check(dataclasses.replace(declaration, must_reach=["*/test_coverage.py"]))
    assert [("y > 3" in line) for line in report.unchecked] == [True]


def test_a_window_beyond_the_budget_is_listed_and_not_run():
    lengths = []

    def reference(m, x):
        lengths.append(x.shape[1])
        return attend(m, x, outside(torch, x, 4096))

    port = Flax(lambda m, x: attended(m, x, future(jnp, x)), fc=linear())
    report = parity.compare(Torch(reference, fc=nn.Linear(4, 4)), port, X, **EVAL)
    assert report.ok, report
    assert ["gaps >= window" in each.text for each in report.unreached] == [True]
    assert 260 <= max(lengths) < 4096


def test_a_pinned_input_is_not_varied():
    kind = KINDS["a mask of ones is ignored"]
    assert kind._replace(options={"domains": {"args[1]": "fixed"}}).compare(wrong=True).ok
    kind = KINDS["a frozen norm's weight and bias are never applied"]
    assert kind._replace(options={"domains": {"*.weight": "fixed", "*.bias": "fixed"}}).compare(wrong=True).ok
    kind = KINDS["new tokens are rotated from 0"]
    assert kind._replace(options={"domains": {"args[1]": "fixed"}}).compare(wrong=True).ok


@pytest.mark.parametrize(("domain", "ok"), [("positive", True), ((0, 1), True), ((-1, 1), False), ("real", False)])
def test_a_stated_domain_bounds_the_probes(domain, ok):
    sides = Torch(lambda m, x: x.abs()), Flax(lambda m, x: x), np.abs(X) / 9
    assert parity.compare(*sides, domains={"args[0]": domain}, vary_shapes=False, **EVAL).ok == ok


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"domains": {"args[3]": "fixed"}}, r"no state key and no input. The inputs are \['args\[0\]'"),
        ({"domains": {"args[0]": "unit"}}, "A domain is a range"),
        ({"dont_care": lambda x: np.ones(7, bool)}, "no output starts with it"),
        ({"then": parity.call(X)}, "then must give a list"),
    ],
)
def test_wrong_options_raise(options, message):
    with pytest.raises(TypeError, match=message):
        parity.compare(nn.Tanh(), Flax(lambda m, x: jnp.tanh(x)), X, **options)


def decoder(side, attention, **parts):
    def call(m, x, mask):
        hidden = (mask[:, None] == 0) | future(torch if side is Torch else jnp, x)
        return m.act(m.second(m.first(x, hidden), hidden))

    return side(
        call, **{name: side(attention, **parts) for name in ("first", "second")}, act=side(lambda m, x: x * (x > 0))
    )


def sdpa(m, x, hidden):
    return nn.functional.scaled_dot_product_attention(m.fc(x), x, x, ~hidden, scale=1)


@pytest.mark.parametrize("attention", [sdpa, attend, lambda *args: attend(*args, -1e4)], ids=["zeros", "mean", "-1e4"])
@pytest.mark.parametrize("error", [0, 1e-9])
def test_only_what_depends_on_a_wholly_masked_row_is_left_out(attention, error):
    reference, port = decoder(Torch, attention, fc=nn.Linear(4, 4)), decoder(Flax, attended, fc=linear())
    port.second = Flax(lambda m, x, hidden: attended(m, x, hidden) * (1 + error), fc=port.first.fc)
    report = parity.compare(reference, port, X, PADDED[:, ::-1], probes=False, **EVAL)
    assert [fault.path for fault in report.faults] == (["second"] if error else []), report
    assert report.ok != bool(error)
    assert report.excused["masked row"] == 1


@pytest.mark.parametrize("error", [0, 1e-9])
def test_a_user_can_mark_positions_that_do_not_matter(error):
    reference = Torch(lambda m, x, mask: m.fc(x) * mask[..., None], fc=nn.Linear(4, 4))
    port = Flax(lambda m, x, mask: m.fc(x) * (1 + error), fc=linear())
    assert not parity.compare(reference, port, X, ONES, **EVAL).ok
    report = parity.compare(reference, port, X, ONES, dont_care=lambda x, mask: mask == 0, **EVAL)
    assert report.ok != bool(error), report


def test_marking_every_position_checks_nothing():
    report = parity.compare(nn.Tanh(), Flax(lambda m, x: x), X, dont_care=lambda x: np.ones(len(x), bool), **EVAL)
    assert report.status is Status.UNCHECKED


class Past:
    """A cache of the reference's own kind, which cannot be compared."""

    def __init__(self, keys):
        self.keys = keys


def decoding(m, x, past=None):
    keys = m.fc(x) if past is None else torch.cat([past.keys, m.fc(x)], 1)
    return (x @ keys.mT).softmax(-1) @ keys, Past(keys)


def decoding_port(wrong):
    def call(m, x, past=None):
        keys = m.fc(x) if past is None else jnp.concatenate([past["k"], m.fc(x)], 1)
        return jax.nn.softmax(x @ keys.mT) @ keys, {"k": m.fc(x) if wrong else keys}

    return Flax(call, fc=linear())


@pytest.mark.parametrize("wrong", [False, True])
def test_a_declared_sequence_passes_each_sides_cache_back(wrong):
    steps = [parity.call(X[:, :1], parity.returned(1))] * 2
    report = parity.compare(Torch(decoding, fc=nn.Linear(4, 4)), decoding_port(wrong), X, then=steps, **EVAL)
    assert (report.ok, "over 3 calls" in str(report)) == (not wrong, wrong), report
    declaration = parity.Port(
        reference=lambda c: Torch(decoding, fc=nn.Linear(4, 4)),
        port=lambda c, rngs: decoding_port(wrong),
        inputs=lambda c: [(2, 3, 4)],
        then=lambda c: [parity.call((2, 1, 4), parity.returned(1))] * 2,
        own_initialisation=["*"],
    )
    assert parity.check(declaration).ok != wrong


def test_second_calls_are_checked_in_every_config():
    kind = KINDS["a cache's index never advances"]
    declaration = parity.Port(
        configs=parity.options(size=[2]),
        examples=[{"size": 3}],
        reference=lambda c: kind.reference(),
        port=lambda c, rngs: kind.port(c["size"] == 3),
        inputs=lambda c: [(2, c["size"], 4)],
        modes=["eval"],
    )
    assert parity.check(declaration).config == {"size": 3}


def test_the_deep_profile_covers_every_pair_of_values():
    values = {"a": "uvwxy", "b": "uvwxy", "c": "uvwxy"}
    deep = PROFILES["deep"]
    configs = cover(draw_pool(parity.options(**{k: list(v) for k, v in values.items()}), 0, deep.pool), [], [], deep)
    assert all(len({(c[a], c[b]) for c in configs}) == 25 for a, b in ("ab", "ac", "bc"))


def branching(library, softmax):
    def call(m, x, mask):
        scores = library.clip(m.fc(library.tanh(x)), -20, 20) @ x.mT
        hidden = outside(library, x, 300) | (mask.sum(1) < 1)[:, None, None]
        y = (
            softmax(library.where(hidden & (future(library, x) | (mask.sum(1) > 0)[:, None, None]), -1e9, scores), -1)
            @ x
        )
        return library.where(m.fc(library.tanh(y)) > 50, 0, y) * library.where(mask.sum(1) < 1, 2, 1)[:, None, None]

    return call


def test_mutants_in_branches_that_the_probes_do_not_take_are_caught():
    declaration = parity.Port(
        reference=lambda c: Torch(branching(torch, torch.softmax), fc=nn.Linear(4, 4)),
        port=lambda c, rngs: Flax(branching(jnp, jax.nn.softmax), fc=linear()),
        inputs=lambda c: [(2, 8, 4), parity.mask(2, 8)],
        modes=["eval"],
    )
    mutants = list(mutate({"block": declaration}, 60, sides=[Side.REFERENCE], flaws=[Flaw.BRANCH]))
    assert {mutant.fate for mutant in mutants} - {Fate.INERT} == {Fate.LOCATED}, "\n".join(map(str, mutants))
    changed = [mutant for mutant in mutants if mutant.fate is Fate.LOCATED]
    assert {mutant.edit.what for mutant in changed} == {"clamp", *(f"the comparison {op}" for op in ("ge", "gt", "lt"))}
    assert not any(mutant.usual for mutant in changed)


@pytest.mark.parametrize("wrong", [False, True])
def test_code_that_only_eval_mode_runs_has_its_gradients_checked_in_every_config(wrong):
    class Port(nnx.Module):
        def __init__(self, stops):
            self.stops = stops

        def __call__(self, x, train):
            return 2 * x if train else x + jnp.sin(jax.lax.stop_gradient(x) if self.stops else x)

    declaration = parity.Port(
        configs=parity.options(size=[2]),
        examples=[{"size": 3}],
        reference=lambda c: Torch(lambda m, x: 2 * x if m.training else x + x.sin()),
        port=lambda c, rngs: Port(wrong and c["size"] == 3),
        inputs=lambda c: [(2, c["size"])],
    )
    assert parity.check(declaration).ok != wrong
