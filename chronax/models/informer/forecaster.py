"""The Informer as neuralforecast builds and calls it."""

import jax
from flax import nnx

from chronax.layers.options import at_least
from chronax.models.base import Correction, ForecastModel, Options
from chronax.models.informer.dialects import Dialect
from chronax.models.informer.inputs import label_length, seq2seq_inputs
from chronax.models.informer.network import InformerBase
from chronax.models.windows import Windows


class Informer(InformerBase, ForecastModel):
    """Forecasts `[B, h, outputs]` from univariate windows, with the future exogenous columns as time marks.

    Weights trained in neuralforecast need `dialect="neuralforecast"`.
    """

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        futr_exog_size: int = 0,
        outputs: int = 1,
        decoder_input_size_multiplier: float = 0.5,
        hidden_size: int = 128,
        dropout: float = 0.05,
        factor: int = 3,
        n_head: int = 4,
        conv_hidden_size: int | None = 32,
        activation: str = "gelu",
        encoder_layers: int = 2,
        decoder_layers: int = 1,
        distil: bool = True,
        dialect: str | Dialect = "default",
        rngs: nnx.Rngs,
    ) -> None:
        at_least(1, h=h, outputs=outputs)
        at_least(0, futr_exog_size=futr_exog_size)
        self.h, self.input_size, self.futr_exog_size = h, input_size, futr_exog_size
        self.label_len = label_length(input_size, decoder_input_size_multiplier)
        super().__init__(
            enc_in=1,
            dec_in=1,
            c_out=outputs,
            pred_len=h,
            mark_size=futr_exog_size,
            hidden_size=hidden_size,
            n_head=n_head,
            conv_hidden_size=conv_hidden_size,
            encoder_layers=encoder_layers,
            decoder_layers=decoder_layers,
            factor=factor,
            dropout=dropout,
            activation=activation,
            distil=distil,
            dialect=dialect,
            rngs=rngs,
        )
        self.sample_keys = rngs["sample"].fork()

    @classmethod
    def upstream_bugs(cls, options: Options) -> list[str]:
        merges = "Its attention merges the heads without a transpose, which mixes features with time steps."
        pads = "Its distilling convolution pads by two steps for one, which lengthens the sequence."
        return [merges] * (options["n_head"] > 1) + [pads] * (options["distil"] and options["encoder_layers"] > 1)

    @classmethod
    def corrections(cls, saved: Options) -> list[Correction]:
        reason = (
            "is an Informer with one head, for which neuralforecast lets the series of a batch share their selected "
            "queries. chronax gives each series the forecast that neuralforecast gives it alone."
        )
        leaks = saved["n_head"] == 1 and saved["inference_windows_batch_size"] != 1
        return [Correction(reason, {"inference_windows_batch_size": 1})] if leaks else []

    def __call__(self, windows: Windows, *, sample_key: jax.Array | None = None) -> jax.Array:
        """Attention samples keys in every mode: from `sample_key` if given, or else anew from the `sample` stream."""
        inputs = seq2seq_inputs(
            windows, input_size=self.input_size, label_len=self.label_len, h=self.h, futr_exog_size=self.futr_exog_size
        )
        return self.forecast(*inputs, sample_key=self.sample_keys() if sample_key is None else sample_key)
