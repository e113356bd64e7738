"""iTransformer against neuralforecast."""

from parity.suites.forecasters import configs, forecaster
from parity.suites.multivariate import DISTRIBUTION, SERIES, mixed_up_series, port_for_loss

model = forecaster(
    "iTransformer",
    configs=configs(
        "futr",
        **SERIES,
        hidden_size=[4, 7],
        n_heads=[1, 2],
        e_layers=[1, 2],
        d_ff=[3, 5],
        dropout=[0.0, 0.3],
        use_norm=[True, False],
    ),
    port=port_for_loss("iTransformer"),
    examples=[DISTRIBUTION | {"futr_exog_size": 2, "hidden_size": 4, "n_heads": 2, "e_layers": 1, "d_ff": 3}],
    deviations=[mixed_up_series()],
)

neuralforecast_dialect = forecaster(
    "iTransformer",
    configs=configs(
        h=[3],
        input_size=[7],
        batch=[2],
        n_series=[2],
        loss=["quantile"],
        hidden_size=[4],
        n_heads=[2],
        e_layers=[1],
        d_ff=[3],
    ),
    port=port_for_loss("iTransformer", dialect="neuralforecast"),
    full_size={"h": 24, "input_size": 96, "batch": 2, "n_series": 7, "outputs": 3, "futr_exog_size": 1},
)
