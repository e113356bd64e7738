"""XLinear against neuralforecast."""

from parity.suites.forecasters import FEATURES, configs
from parity.suites.multivariate import SERIES, per_series

model, neuralforecast_dialect = per_series(
    "XLinear",
    configs=configs(
        "futr",
        "hist",
        "stat",
        **SERIES,
        hidden_size=[3, 4],
        temporal_ff=[5],
        channel_ff=[4],
        temporal_dropout=[0.0, 0.1],
        channel_dropout=[0.0, 0.2],
        embed_dropout=[0.0, 0.3],
        head_dropout=[0.0, 0.4],
        use_norm=[True, False],
    ),
    small={"hidden_size": 3, "temporal_ff": 4},
    full_size=FEATURES,
)
