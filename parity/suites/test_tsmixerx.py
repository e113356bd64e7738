"""TSMixerx against neuralforecast."""

from parity.suites.forecasters import configs, forecaster
from parity.suites.multivariate import DISTRIBUTION, SERIES, mixed_up_series, port_for_loss

model = forecaster(
    "TSMixerx",
    configs=configs(
        "futr", "hist", "stat", **SERIES, n_block=[1, 2], ff_dim=[3, 4], dropout=[0.0, 0.3], revin=[True, False]
    ),
    port=port_for_loss("TSMixerx"),
    examples=[DISTRIBUTION | {"n_block": 1, "ff_dim": 3}],
    deviations=[mixed_up_series(lambda c: c.get("revin", True))],
)

neuralforecast_dialect = forecaster(
    "TSMixerx",
    configs=configs(h=[3], input_size=[7], batch=[2], n_series=[2], loss=["quantile"], n_block=[0], ff_dim=[3]),
    port=port_for_loss("TSMixerx", dialect="neuralforecast"),
    full_size={"h": 24, "input_size": 96, "batch": 4, "n_series": 7, "outputs": 3, "futr_exog_size": 2},
)
