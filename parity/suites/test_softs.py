"""SOFTS against neuralforecast."""

from parity.suites.forecasters import configs
from parity.suites.multivariate import SERIES, per_series

model, neuralforecast_dialect = per_series(
    "SOFTS",
    configs=configs(
        **SERIES,
        hidden_size=[4, 5],
        d_core=[2, 3],
        e_layers=[1, 2],
        d_ff=[3],
        dropout=[0.0, 0.3],
        use_norm=[True, False],
    ),
    small={"hidden_size": 4, "d_core": 2, "e_layers": 1, "d_ff": 3},
    full_size={},
)
