"""A network with all that neuralforecast wraps around it: window scaler, category embeddings and loss."""

from typing import Any, NotRequired, TypedDict

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.forecasting.losses import Distribution, IQLoss, Loss
from chronax.forecasting.panel import MASK
from chronax.forecasting.scalers import Scaling, WindowScaler
from chronax.forecasting.settings import Settings, Stream
from chronax.inference import evaluate
from chronax.models.base import ForecastModel
from chronax.models.windows import Windows


class Batch(TypedDict):
    """B windows of N series, over T steps of history and horizon, before the window scaler. N is 1 if univariate."""

    y: jax.Array  # [B, T, N]
    mask: jax.Array  # [B, T, N]
    futr: NotRequired[jax.Array]  # [B, T, N, F]
    hist: NotRequired[jax.Array]  # [B, T, N, X]
    stat: NotRequired[jax.Array]  # [B, N, S]
    weight: NotRequired[jax.Array]  # [B, N]: of each window in the loss
    level: NotRequired[jax.Array]  # [B]: of an implicit quantile; by default, the median's


class TrainedModel(nnx.Module):
    """`Batch` -> forecasts `[B, h, N, Q]`: a point, the quantiles, or a distribution's parameters.

    `module` is the model from `chronax.models`. The rest have the names that neuralforecast's state dict gives them.
    """

    def __init__(
        self, module: ForecastModel, settings: Settings, loss: Loss, scaler_type: str, *, rngs: nnx.Rngs
    ) -> None:
        def embeddings(stream: Stream) -> nnx.List:
            return nnx.List(nnx.Embed(rows, width, rngs=rngs) for rows, width in stream.tables)

        self.module = module
        self.settings = settings
        self.loss = loss
        scaled_columns = 1 + len(settings.futr.continuous) + len(settings.hist.continuous)
        self.scaler = WindowScaler(scaler_type, features=scaled_columns)
        self.futr_cat_embeddings = embeddings(settings.futr)
        self.hist_cat_embeddings = embeddings(settings.hist)
        self.stat_cat_embeddings = embeddings(settings.stat)

    @property
    def recurrent(self) -> bool:
        return self.module.recurrent

    def __call__(self, batch: Batch) -> jax.Array:
        """Reads no target, and no historic column, past the history. A recurrent model forecasts all later steps."""
        windows, _, scaling = self.prepare(batch)
        level = jnp.asarray(batch.get("level", 0.5), scaling.scale.dtype).reshape(-1, 1, 1, 1)
        if self.recurrent:
            return self._roll(windows, scaling, level)
        return self._restore(self._read(self.module(windows), level), scaling)

    def forecast(self, batch: Batch, key: jax.Array) -> jax.Array:
        """The call that `predict` compiles: in eval mode and full precision, drawing from `key`, changing nothing."""
        return evaluate(self, batch, key)

    def training_loss(self, batch: Batch) -> jax.Array:
        """The loss that neuralforecast minimises: on scaled values, or for a distribution in the data's units."""
        history, network = self.settings.training.history, self.module
        windows, scaled, scaling = self.prepare(batch, history)
        if self.recurrent:  # it is trained on a horizon of its own, so a copy that shares its weights gets that one
            network = nnx.merge(*nnx.split(network))
            network.h = self.settings.training.h
        forecast, mask = self.loss.read(network(windows)), jnp.asarray(batch["mask"][:, history:])
        if "weight" in batch:
            mask *= batch["weight"][:, None]
        if isinstance(self.loss, Distribution):
            return self.loss(jnp.asarray(batch["y"][:, history:]), self._restore(forecast, scaling), mask)
        return self.loss(scaled[:, history:], forecast, mask, scaled[:, : windows["insample_y"].shape[1]])

    def prepare(self, batch: Batch, history: int | None = None) -> tuple[Windows, jax.Array, Scaling]:
        """The argument of `module`, the scaled target `[B, T, N]`, and the statistics that undo its scaling.

        A recurrent network sees each target one step late, up to the last but one, and zeros for future `hist`.
        """
        settings, history, batch = self.settings, history or self.settings.history, jax.tree.map(jnp.asarray, batch)
        mask, seen = batch["mask"], batch["mask"][:, :history]
        scaled, scaling = self.scaler(batch["y"], seen)
        if MASK in (*settings.futr.continuous, *settings.hist.continuous):
            mask = self.scaler(mask, seen)[0]  # as in training: neuralforecast has one column for both of its uses
        past = slice(-1 if self.recurrent else history)
        y = jnp.zeros_like(scaled) if settings.exclude_insample_y else scaled
        windows = Windows(
            insample_y=y[:, past], insample_mask=mask[:, past], futr_exog=None, hist_exog=None, stat_exog=None
        )
        if settings.futr.names:
            futr = self._features(batch["futr"], seen, settings.futr, self.futr_cat_embeddings)
            windows["futr_exog"] = self._arrange(futr[:, 1:] if self.recurrent else futr)
        if settings.hist.names:
            hist = self._features(batch["hist"], seen, settings.hist, self.hist_cat_embeddings, known=history)
            windows["hist_exog"] = self._arrange(hist[:, 1:] if self.recurrent else hist[:, :history])
        if settings.stat.names:
            stat = _embed(batch["stat"], self.stat_cat_embeddings)
            windows["stat_exog"] = stat[0] if settings.n_series else stat[:, 0]
        return windows, scaled, self.scaler.for_outputs(scaling)

    def _features(
        self, x: jax.Array, seen: jax.Array, stream: Stream, tables: nnx.List, known: int | None = None
    ) -> jax.Array:
        """Scales the continuous columns, zeroes every step from `known` on, and embeds the categorical columns."""
        count = len(stream.continuous)
        x = x.at[..., :count].set(self.scaler(x[..., :count], seen[..., None])[0])
        return _embed(x if known is None else x.at[:, known:].set(0), tables)

    def _arrange(self, x: jax.Array) -> jax.Array:
        return jnp.moveaxis(x, 3, 1) if self.settings.n_series else x[:, :, 0]

    def _read(self, output: jax.Array, level: jax.Array) -> jax.Array:
        raw = self.loss.read(output)
        return self.loss.at(raw, level) if isinstance(self.loss, IQLoss) else raw

    def _restore(self, forecast: jax.Array, scaling: Scaling) -> jax.Array:
        if isinstance(self.loss, Distribution):
            return self.loss.parameters(forecast, scaling)
        return self.scaler.invert(forecast, Scaling(scaling.shift[..., None], scaling.scale[..., None]))

    def _roll(self, windows: Windows, scaling: Scaling, level: jax.Array) -> jax.Array:
        """Forecasts a step at a time. It feeds back a distribution's mean, or the average of its quantiles."""
        unread = 0 if self.settings.reads_last else 1
        history = self.settings.history - unread
        graph, state = nnx.split(self.module)
        static = {"stat_exog": windows["stat_exog"]}
        timed: dict[str, Any] = {key: value for key, value in windows.items() if key not in static}

        def step(inputs: Any, carry: Any) -> tuple[tuple[jax.Array, Any], jax.Array]:
            output, carry = nnx.merge(graph, state, copy=True).step(inputs | static, carry)
            raw = self._read(output, level)
            forecast = self._restore(raw, scaling)
            if isinstance(self.loss, Distribution):
                return (self.scaler.apply(self.loss.mean(forecast), scaling), carry), forecast[:, 0]
            return (raw.mean(-1), carry), forecast[:, 0]

        fed, first = step(jax.tree.map(lambda x: x[:, :history], timed), None)
        later = jax.tree.map(lambda x: x[:, history:, None].swapaxes(0, 1), timed)
        _, rest = jax.lax.scan(lambda fed, inputs: step(inputs | {"insample_y": fed[0]}, fed[1]), fed, later)
        return jnp.concatenate([first[None], rest])[unread:].swapaxes(0, 1)


def _embed(x: jax.Array, tables: nnx.List) -> jax.Array:
    """Replaces the last columns, which are codes, by their embeddings. Code 0, unseen, gets the mean of the others."""
    count = x.shape[-1] - len(tables)
    parts = [x[..., :count]]
    for index, table in enumerate(tables, count):
        rows = table.embedding[...]
        parts.append(rows.at[0].set(rows[1:].mean(0))[x[..., index].astype(int)])
    return jnp.concatenate(parts, -1)
