"""A forecaster with an Elman encoder (Elman, 1990)."""

from dataclasses import dataclass

from flax import nnx

from chronax import layers
from chronax.layers.options import choose
from chronax.models.base import Options
from chronax.models.dialects import dialect_named
from chronax.models.recurrent import ProjectingForecaster


@dataclass(frozen=True)
class Dialect:
    always_tanh: bool
    """Whether `encoder_activation` is ignored."""


DIALECTS = {"default": Dialect(always_tanh=False), "neuralforecast": Dialect(always_tanh=True)}


class RNN(ProjectingForecaster):
    """An Elman encoder and an MLP decoder. With `recurrent`, a linear map of each state replaces the decoder.

    `encoder_activation` is "tanh" or "relu". The "neuralforecast" dialect uses tanh whichever is given.
    """

    unread_options = ("context_size",)

    def __init__(
        self,
        h: int,
        input_size: int = -1,
        *,
        futr_exog_size: int = 0,
        hist_exog_size: int = 0,
        stat_exog_size: int = 0,
        outputs: int = 1,
        encoder_n_layers: int = 2,
        encoder_hidden_size: int = 128,
        encoder_activation: str = "tanh",
        encoder_bias: bool = True,
        encoder_dropout: float = 0.0,
        decoder_hidden_size: int = 128,
        decoder_layers: int = 2,
        decoder_activation: str | None = None,
        recurrent: bool = False,
        dialect: str = "default",
        rngs: nnx.Rngs,
    ) -> None:
        sizes = {"futr": futr_exog_size, "hist": hist_exog_size, "stat": stat_exog_size}
        super().__init__(h, input_size, **sizes, outputs=outputs, recurrent=recurrent)
        activation = "tanh" if dialect_named(dialect, DIALECTS).always_tanh else encoder_activation
        choose("encoder_activation", activation, dict.fromkeys(["tanh", "relu"]))
        self.hist_encoder = layers.RNN(
            self.n_features,
            encoder_hidden_size,
            num_layers=encoder_n_layers,
            nonlinearity=activation,
            bias=encoder_bias,
            dropout=encoder_dropout,
            rngs=rngs,
        )
        self._add_head(encoder_hidden_size, decoder_hidden_size, decoder_layers, decoder_activation, rngs)

    @classmethod
    def upstream_bugs(cls, options: Options) -> list[str]:
        return ["Its encoder uses tanh, whatever encoder_activation says."]
