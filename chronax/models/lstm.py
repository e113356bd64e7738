"""A forecaster with a long short-term memory encoder."""

from flax import nnx

from chronax import layers
from chronax.models.recurrent import RecurrentForecaster


class LSTM(RecurrentForecaster):
    """An LSTM encoder and an MLP decoder. With `recurrent`, an LSTM alone, whose states are projected to `outputs`."""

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
        if recurrent and outputs >= encoder_hidden_size:
            raise ValueError(
                f"A recurrent LSTM projects its state down to its outputs, so encoder_hidden_size must exceed "
                f"outputs={outputs}, got {encoder_hidden_size}."
            )
        self.hist_encoder = layers.LSTM(
            self.n_features,
            encoder_hidden_size,
            num_layers=encoder_n_layers,
            bias=encoder_bias,
            dropout=encoder_dropout,
            proj_size=outputs if recurrent else 0,
            rngs=rngs,
        )
        if not recurrent:
            self._add_head(encoder_hidden_size, decoder_hidden_size, decoder_layers, decoder_activation, rngs)
