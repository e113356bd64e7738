"""A forecaster with an encoder of gated recurrent units."""

from flax import nnx

from chronax import layers
from chronax.models.recurrent import ProjectingForecaster


class GRU(ProjectingForecaster):
    """A GRU encoder and an MLP decoder. With `recurrent`, a linear map of each state replaces the decoder."""

    unread_options = ("context_size", "encoder_activation")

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
        encoder_hidden_size: int = 200,
        encoder_bias: bool = True,
        encoder_dropout: float = 0.0,
        decoder_hidden_size: int = 128,
        decoder_layers: int = 2,
        decoder_activation: str | None = None,
        recurrent: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        sizes = {"futr": futr_exog_size, "hist": hist_exog_size, "stat": stat_exog_size}
        super().__init__(h, input_size, **sizes, outputs=outputs, recurrent=recurrent)
        self.hist_encoder = layers.GRU(
            self.n_features,
            encoder_hidden_size,
            num_layers=encoder_n_layers,
            bias=encoder_bias,
            dropout=encoder_dropout,
            rngs=rngs,
        )
        self._add_head(encoder_hidden_size, decoder_hidden_size, decoder_layers, decoder_activation, rngs)
