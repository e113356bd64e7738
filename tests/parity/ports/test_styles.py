"""The same network as an NNX, Linen and Equinox module and as a function, with and without a converter."""

import equinox as eqx
import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch
from flax import nnx
from torch import nn

import parity
from parity.cases.profiles import PROFILES, Effort
from parity.core.report import Status
from tests.parity.kinds import QUICK
from tests.twins import normal

X = normal(3, 4)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.norm, self.drop, self.out = nn.Linear(4, 6), nn.LayerNorm(6), nn.Dropout(0.25), nn.Linear(6, 6)

    def forward(self, x):
        return self.out(self.drop(torch.tanh(self.norm(self.fc(x)))))


class InLinen(linen.Module):
    slope: float = 1.0

    @linen.compact
    def __call__(self, x, deterministic):
        x = linen.LayerNorm(1e-5, use_fast_variance=False, name="norm")(linen.Dense(6, name="fc")(x))
        x = jnp.tanh(self.slope * x)  # Linen's fault
        return linen.Dense(6, name="out")(linen.Dropout(0.25)(x, deterministic))


class InEquinox(eqx.Module):
    fc: eqx.nn.Linear
    norm: eqx.nn.LayerNorm
    drop: eqx.nn.Dropout
    out: eqx.nn.Linear
    slope: float

    def __init__(self, slope=1.0, key=None):
        keys = jax.random.split(jax.random.key(0) if key is None else key)
        self.fc, self.norm = eqx.nn.Linear(4, 6, key=keys[0]), eqx.nn.LayerNorm(6)
        self.drop, self.out, self.slope = eqx.nn.Dropout(0.25), eqx.nn.Linear(6, 6, key=keys[1]), slope

    def __call__(self, x, *, key=None):
        x = jnp.tanh(self.slope * self.norm(self.fc(x)))  # Equinox's fault
        return self.out(self.drop(x, key=key))


class InNnx(nnx.Module):
    def __init__(self, slope=1.0):
        rngs, self.slope = nnx.Rngs(0), slope
        self.first, self.last = nnx.Linear(4, 6, rngs=rngs), nnx.Linear(6, 6, rngs=rngs)
        self.ln = nnx.LayerNorm(6, epsilon=1e-5, use_fast_variance=False, rngs=rngs)
        self.dropout = nnx.Dropout(0.25, rngs=rngs)

    def __call__(self, x):
        x = jnp.tanh(self.slope * self.ln(self.first(x)))  # NNX's fault
        return self.last(self.dropout(x))


def load(port, state):
    for layer, name in ((port.first, "fc"), (port.last, "out")):
        layer.kernel.set_value(jnp.asarray(state[f"{name}.weight"].T))
        layer.bias.set_value(jnp.asarray(state[f"{name}.bias"]))
    port.ln.scale.set_value(jnp.asarray(state["norm.weight"]))
    port.ln.bias.set_value(jnp.asarray(state["norm.bias"]))
    return port


def function(slope=1.0):
    def net(p, x, key, train):
        x = jax.nn.standardize(x @ p["w1"] + p["b1"], algorithm="stable") * p["g"] + p["b"]
        x = jnp.tanh(slope * x)  # a function's fault
        x = jnp.where(jax.random.bernoulli(key, 0.75, x.shape), x / 0.75, 0) if train else x
        return x @ p["w2"] + p["b2"]

    return net


def to_params(state):
    names = {"w1": "fc.weight", "b1": "fc.bias", "g": "norm.weight", "b": "norm.bias"}
    return {ours: state[theirs].T for ours, theirs in (names | {"w2": "out.weight", "b2": "out.bias"}).items()}


STYLES = {
    "Linen": lambda slope: (InLinen(slope), {}),
    "Equinox": lambda slope: (InEquinox(slope), {}),
    "NNX": lambda slope: (InNnx(slope), {"convert": lambda state: load(InNnx(slope), state)}),
    "a function": lambda slope: (function(slope), {"convert": to_params}),
}


@pytest.mark.parametrize("style", STYLES)
def test_a_right_port_passes_with_its_gradients_and_draws(style):
    port, options = STYLES[style](1.0)
    report = parity.compare(Net(), port, X, vary_shapes=[0], **options)
    assert report.ok, report
    assert report.worst["float64"] < 1e-12
    assert not report.idle_weights


@pytest.mark.parametrize("style", STYLES)
def test_a_fault_is_on_its_line(style):
    port, options = STYLES[style](1 + 1e-6)
    (fault,) = parity.compare(Net(), port, X, **options, **QUICK).faults
    assert fault.source.startswith("test_styles.py:")
    assert fault.line.endswith(f"# {style}'s fault")
    assert "torch.tanh" in fault.reference_line


def test_a_function_with_no_converter_takes_the_state_dict():
    assert parity.compare(nn.Linear(4, 2), lambda s, x: x @ s["weight"].T + s["bias"], X, **QUICK).ok


def test_a_gradient_that_differs_is_seen_through_the_converter():
    def frozen(p, x, key, train):
        return function()(p | {"g": jax.lax.stop_gradient(p["g"])}, x, key, train)

    (fault,) = parity.compare(Net(), frozen, X, convert=to_params, **QUICK).faults
    assert "stop_gradient" in fault.line
    assert parity.compare(Net(), frozen, X, convert=to_params, gradients=False, **QUICK).ok


def test_a_converter_that_loads_the_port_itself_leaves_it_as_it_was():
    port = InNnx()
    before = np.array(port.first.kernel[...])
    assert parity.compare(Net(), port, X, convert=lambda state: load(port, state), **QUICK).ok
    np.testing.assert_array_equal(port.first.kernel[...], before)


def linen_variables(state):
    params = {name: {"kernel": state[f"{name}.weight"].T, "bias": state[f"{name}.bias"]} for name in ("fc", "out")}
    return {"params": params | {"norm": {"scale": state["norm.weight"], "bias": state["norm.bias"]}}}


def without(tree, *path):
    return {k: without(v, *path[1:]) if k == path[0] else v for k, v in tree.items() if (k,) != path}


BAD_CONVERTERS = {
    "a wrong key": (function(), lambda s: s["fc1.weight"], "KeyError: 'fc1.weight'"),
    "a wrong reshape": (function(), lambda s: s["out.bias"].reshape(5), "last tensor that it read is out.bias"),
    "nothing": (function(), lambda s: None, "got NoneType with no array"),
    "a torch tensor": (function(), lambda s: {"w": torch.tensor(s["fc.bias"])}, "torch tensor at ['w']"),
    "no collection": (InLinen(), lambda s: linen_variables(s)["params"], 'as {"params": ...}, got the keys fc'),
    "a missing leaf": (
        InLinen(),
        lambda s: without(linen_variables(s), "params", "fc", "bias"),
        "lacks params.fc.bias",
    ),
    "a wrong shape": (
        InLinen(),
        lambda s: jax.tree.map(np.transpose, linen_variables(s)),
        "params.fc.kernel has shape [6, 4], and the port needs [4, 6]",
    ),
    "a dict for a module": (InNnx(), to_params, "must return the loaded NNX module, got dict"),
}


@pytest.mark.parametrize("name", BAD_CONVERTERS)
def test_a_converter_that_cannot_be_used_is_named_with_its_tensor(name):
    port, convert, message = BAD_CONVERTERS[name]
    report = parity.compare(Net(), port, X, convert=convert, **QUICK)
    assert report.status is Status.UNCHECKED
    assert message in str(report)


@pytest.mark.parametrize("weights", ["drawn", "trained"])
def test_a_weight_that_the_converter_leaves_out_is_named(weights):
    """A new norm's bias is zero, so with trained weights no value shows that it is missing."""
    report = parity.compare(Net(), function(), X, convert=lambda s: to_params(s) | {"b": np.zeros(6)}, weights=weights)
    assert [fault.tensors for fault in report.faults] == [("norm.bias",)]


def test_a_kernel_that_the_converter_does_not_transpose_is_named():
    report = parity.compare(Net(), function(), X, convert=lambda s: to_params(s) | {"w2": s["out.weight"]}, **QUICK)
    (fault,) = report.faults
    assert fault.tensors == ("out.weight",)
    assert "out.weight is transposed in the port" in fault.cause


def affine(w, x):
    return x @ w["w"] + w["b"]


class Centred(nn.Linear):
    def forward(self, x):
        return (y := super().forward(x)) - y.mean(-1, keepdim=True)


class Exponential(nn.Linear):
    def forward(self, x):
        return x @ self.weight.exp().T + self.bias


def centred(state):
    return {"w": state["weight"].T - state["weight"].mean(0)[:, None], "b": state["bias"] - state["bias"].mean()}


CONVERSIONS = {
    "scaled": (
        nn.Linear,
        lambda w, x: x @ (w["w"] - 1) / 3 + w["b"],
        lambda s: {"w": 3 * s["weight"].T + 1, "b": s["bias"]},
        "",
    ),
    "mixed": (Centred, affine, centred, "mixes the elements of"),
    "not affine": (
        Exponential,
        affine,
        lambda s: {"w": np.exp(s["weight"].T), "b": s["bias"]},
        "not affine in weight, so those were checked on values only",
    ),
}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_a_converter_that_computes(name):
    kind, port, convert, note = CONVERSIONS[name]
    report = parity.compare(kind(4, 3), port, X, convert=convert, **QUICK)
    assert report.ok, report
    assert ("The converter" in str(report), note in str(report)) == (bool(note), True)

    def steeper(w, x):
        return port(w | {"w": 1.001 * w["w"] - jax.lax.stop_gradient(0.001 * w["w"])}, x)

    assert parity.compare(kind(4, 3), steeper, X, convert=convert, **QUICK).ok == (name == "not affine")
    assert not parity.compare(kind(4, 3), lambda w, x: port(w, x) * (1 + 1e-9), X, convert=convert, **QUICK).ok


def test_a_tie_that_the_converter_copies_is_a_fault_for_training():
    reference = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False))
    reference[1].weight = reference[0].weight

    def check(**options):
        return parity.compare(
            reference, lambda w, x: x @ w[0] @ w[1], X, convert=lambda s: [w.T for w in s.values()], **options
        )

    assert "the reference ties 0.weight" in str(check(**QUICK))
    assert check(gradients=False, **QUICK).ok


def own_state(reference):
    return {key: value.numpy() for key, value in reference.state_dict().items()}


LOADED = {
    "NNX": lambda state: load(InNnx(), state),
    "Linen": lambda state: InLinen().bind(linen_variables(state)),
    "a function": lambda state: lambda x: function()(to_params(state), x, None, False),
}


@pytest.mark.parametrize("style", LOADED)
def test_a_loaded_port_is_judged_by_the_weights_that_it_holds(style):
    state = own_state(reference := Net())
    report = parity.compare(reference, LOADED[style](state), X, weights="loaded", **QUICK)
    assert report.ok, report
    assert report.worst["float64"] < 1e-13
    wrong = LOADED[style](state | {"out.weight": state["out.weight"].T})
    assert parity.compare(reference, wrong, X, weights="loaded", **QUICK).first_divergence == "out"


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("running_mean", torch.zeros(4))

    def forward(self, x):
        if self.training:
            self.running_mean.lerp_(x.detach().mean(0), 0.1)
        return x - self.running_mean


class CountingInLinen(linen.Module):
    rate: float

    @linen.compact
    def __call__(self, x, train):
        mean = self.variable("batch_stats", "m", jnp.zeros, 4)
        self.param("unused", linen.initializers.zeros, ())
        if train:
            mean.value = mean.value + self.rate * jax.lax.stop_gradient(x.mean(0) - mean.value)
        return x - mean.value


@pytest.mark.parametrize("rate", [0.1, 0.11])
def test_state_comes_back_through_the_converter(rate):
    def convert(state):
        return {"params": {"unused": np.zeros(())}, "batch_stats": {"m": state["running_mean"]}}

    report = parity.compare(Counting(), CountingInLinen(rate), X, convert=convert, probes=False)
    assert report.status is (Status.PARITY if rate == 0.1 else Status.MISMATCH), report


class Convolving(eqx.Module):
    conv: eqx.nn.Conv2d
    norm: eqx.nn.BatchNorm

    def __call__(self, x, state):
        x, state = self.norm(self.conv(x), state)
        return jax.nn.relu(x), state


def test_an_equinox_module_with_state():
    reference = nn.Sequential()
    reference.conv, reference.norm, reference.relu = nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.ReLU()
    port = Convolving(eqx.nn.Conv2d(2, 3, 2, key=jax.random.key(0)), eqx.nn.BatchNorm(3, "b", mode="ema"))
    assert parity.compare(reference, port, normal(2, 2, 4, 4), **QUICK).ok
    assert parity.compare(reference, port, normal(2, 2, 4, 4), probes=False, modes=["train"]).status is Status.MISMATCH


DECLARED = {
    "Linen": ({"port": lambda c, rngs: InLinen()}, "starts with"),
    "Equinox": ({"port": lambda c, rngs: InEquinox(key=rngs.params())}, ""),
    "a function": ({"port": lambda c, rngs: function(), "convert": lambda state, c: to_params(state)}, ""),
}


@pytest.mark.parametrize("style", DECLARED)
def test_a_declaration_takes_each_style(style):
    """Linen's layers start from other values than torch's, and Equinox's from the same."""
    options, fault = DECLARED[style]
    optimizers = (lambda weights: torch.optim.Adam(weights, 0.01), optax.adam(0.01))
    port = parity.Port(
        reference=lambda c: Net(), inputs=lambda c: [(3, 4)], vary_shapes=False, optimizers=optimizers, **options
    )
    report = parity.check(port, Effort(PROFILES["quick"]))
    assert (report.ok, fault in str(report)) == (not fault, True), report
    assert "The optimisers agree for 3 steps." in report.notes
