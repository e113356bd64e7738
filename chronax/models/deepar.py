"""DeepAR (Salinas et al., 2020)."""

import jax
from flax import nnx

from chronax import layers
from chronax.layers.options import at_least
from chronax.models.base import Change, Correction, Options
from chronax.models.recurrent import RecurrentForecaster


class DeepAR(RecurrentForecaster):
    """An LSTM whose every state is decoded into the parameters of the next step's distribution. Always recurrent.

    The default of three outputs is for Student's t.
    """

    recurrent = True
    feature_order = ("hist_exog", "futr_exog", "stat_exog")
    unread_options = ("trajectory_samples",)

    def __init__(
        self,
        h: int,
        input_size: int = -1,
        *,
        futr_exog_size: int = 0,
        hist_exog_size: int = 0,
        stat_exog_size: int = 0,
        outputs: int = 3,
        lstm_n_layers: int = 2,
        lstm_hidden_size: int = 128,
        lstm_dropout: float = 0.1,
        decoder_hidden_layers: int = 0,
        decoder_hidden_size: int = 0,
        decoder_activation: str | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        sizes = {"futr": futr_exog_size, "hist": hist_exog_size, "stat": stat_exog_size}
        super().__init__(h, input_size, **sizes, outputs=outputs, recurrent=True)
        at_least(0, decoder_hidden_layers=decoder_hidden_layers)
        if decoder_hidden_layers:
            at_least(1, decoder_hidden_size=decoder_hidden_size)
        self.hist_encoder = layers.LSTM(
            self.n_features, lstm_hidden_size, num_layers=lstm_n_layers, dropout=lstm_dropout, rngs=rngs
        )
        self.decoder = layers.MLP(
            lstm_hidden_size,
            outputs,
            hidden_size=decoder_hidden_size,
            num_layers=decoder_hidden_layers + 1,
            activation=decoder_activation or "ReLU",
            rngs=rngs,
        )

    @classmethod
    def corrections(cls, saved: Options) -> list[Correction]:
        """Its default window is saved with a recurrent model's extra step, which loading then adds again."""
        reason = (
            "is a DeepAR, to whose window NeuralForecast.load adds a step. chronax keeps the window of training, so it "
            "forecasts as the model did before it was saved."
        )
        window = saved["input_size"] if saved["input_size"] > 0 else 3 * saved["h"]
        grows = saved["inference_input_size"] == window + 1
        return [Correction(reason, {"inference_input_size": None})] if grows else []

    @classmethod
    def changes(cls, saved: Options) -> list[Change]:
        return [Change("3.0.0", "it forecast by sampling whole paths", None)]

    def _emit(self, states: jax.Array) -> jax.Array:
        return self.decoder(states)
