"""`Forward` and `Trainer` against the plain calls, which the gate proves."""

import jax
import numpy as np
import optax
import pytest
from flax import nnx

from chronax import ForecastModel, Forward, Trainer, models
from chronax.inference import reseed
from chronax.layers import BatchNorm, Dropout, Linear

RNG = np.random.default_rng(0)
X = RNG.normal(size=(7, 4, 2))
TINY = {"hidden_size": 4, "n_head": 2, "conv_hidden_size": 3}


class Net(nnx.Module):
    """Dropout on both sides of `norms` BatchNorms, and a path around them."""

    def __init__(self, norms, dropout, rngs):
        self.first, self.last = Linear(2, 3, rngs=rngs), Linear(3, 1, rngs=rngs)
        self.norms = nnx.List(BatchNorm(3) for _ in range(norms))
        self.dropout = Dropout(dropout, rngs=rngs)

    def __call__(self, x):
        y = x = jax.nn.tanh(self.dropout(self.first(x)))
        for norm in self.norms:
            y = jax.nn.tanh(norm(y))
        return self.last(self.dropout(x + y))


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64():
        yield


def drawn(build):
    model = nnx.eval_shape(lambda: build(nnx.Rngs(0)))
    for _, variable in nnx.to_flat_state(nnx.state(model, (nnx.Param, nnx.BatchStat))):
        low = -1 if isinstance(variable, nnx.Param) else 0.5
        variable.set_value(jax.numpy.asarray(RNG.uniform(low, 1, variable.shape)))
    reseed(model, jax.random.key(0))
    return model


def squares(model, batch):
    return (model(batch) ** 2).mean((1, 2))


def weights(model):
    return jax.tree.leaves(nnx.state(model, (nnx.Param, nnx.BatchStat)))


def assert_close(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=0, atol=1e-12), actual, expected)


def assert_trains_as_nnx(model, batch, losses=squares, **options):
    trainer = Trainer(model, optax.sgd(0.1, momentum=0.5), losses, **options)
    optimizer = nnx.Optimizer(model, optax.sgd(0.1, momentum=0.5), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer):
        loss, slopes = nnx.value_and_grad(lambda model: losses(model, batch).mean())(model)
        optimizer.update(model, slopes)
        return loss

    for _ in range(2):
        assert_close(trainer.step(batch), step(model, optimizer))
    assert_close(weights(trainer.model), weights(model))


def test_informer_in_blocks_is_its_plain_call_with_the_same_draws():
    model = drawn(lambda rngs: models.Informer(2, 12, **TINY, factor=1, encoder_layers=1, rngs=rngs))
    windows, forward = {"insample_y": RNG.normal(size=(7, 12, 1))}, Forward(model, block=3, threads=2)
    model.eval()
    reseed(model, jax.random.key(5))
    assert_close(forward(windows, seed=5), nnx.jit(lambda model: model(windows))(model))
    assert not np.allclose(forward(windows, seed=5), forward(windows, seed=6))


def test_a_model_that_mixes_windows_is_never_split():
    class Centred(ForecastModel):
        mixes_windows = True

        def __call__(self, x):
            return x - x.mean(0)

    assert_close(Forward(Centred(), block=2)(X), X - X.mean(0))


def test_a_model_that_mixes_windows_only_in_training_is_split_for_a_forecast():
    model = nnx.eval_shape(lambda: models.Autoformer(2, 12, **TINY, rngs=nnx.Rngs(0)))
    assert model.mixes_windows
    assert Forward(model).is_split


@pytest.mark.parametrize("norms", [0, 1, 2])
def test_blocks_give_the_whole_batchs_step(norms):
    assert_trains_as_nnx(drawn(lambda rngs: Net(norms, 0, rngs)), X, block=2, threads=3)


@pytest.mark.parametrize("frozen", [False, True])
def test_losses_may_read_and_freeze_the_norm(frozen):
    def penalised(model, batch):
        model.norms[0].use_running_average = frozen
        return squares(model, batch) + sum((weight**2).sum() for weight in jax.tree.leaves(nnx.state(model, nnx.Param)))

    assert_trains_as_nnx(drawn(lambda rngs: Net(1, 0, rngs)), X, penalised, block=4, threads=1)


def test_one_block_draws_as_the_plain_call():
    assert_trains_as_nnx(drawn(lambda rngs: Net(1, 0.5, rngs)), X)


def test_with_dropout_the_blocked_gradient_is_the_slope_of_the_blocked_loss():
    model = drawn(lambda rngs: Net(1, 0.5, rngs))

    def step(nudge):
        nudged = nnx.clone(model)
        nudged.first.kernel[0, 0] += nudge
        trainer = Trainer(nudged, optax.sgd(1.0), squares, block=2, threads=2)
        return float(trainer.step(X)), float(nudged.first.kernel[0, 0] - trainer.model.first.kernel[0, 0])

    (low, low_slope), (high, high_slope) = step(-1e-5), step(1e-5)
    assert (high - low) / 2e-5 == pytest.approx((low_slope + high_slope) / 2, rel=1e-7)


def test_every_block_and_step_has_its_own_masks():
    class Masks(nnx.Module):
        def __init__(self):
            self.scale, self.dropout = nnx.Param(jax.numpy.zeros((4, 64))), Dropout(0.5, rngs=nnx.Rngs(0))

    def losses(model, rows):
        return model.dropout(model.scale[rows]).sum(1)

    trainer = Trainer(Masks(), optax.sgd(1.0), losses, block=1, threads=2)
    seen = [trainer.model.scale[...]]
    for _ in range(2):
        trainer.step(np.arange(4))
        seen.append(trainer.model.scale[...])
    assert len(np.unique(np.diff(seen, axis=0).reshape(8, 64), axis=0)) == 8


@pytest.mark.parametrize(
    ("losses", "message"),
    [
        (lambda model, x: model(x), r"one value a window, or one for the batch, got shape \(7, "),
        (lambda model, x: model(x).ravel(), "losses must return one value for each of the 7 windows, got 28"),
    ],
)
def test_losses_come_one_a_window(losses, message):
    with pytest.raises(ValueError, match=message):
        Trainer(drawn(lambda rngs: Net(0, 0, rngs)), optax.sgd(1.0), losses).step(X)


@pytest.mark.parametrize("option", ["block", "threads"])
def test_options_are_positive(option):
    with pytest.raises(ValueError, match=f"{option} must be at least 1"):
        Forward(nnx.Module(), **{option: 0})
