"""TSMixer against neuralforecast."""

from parity.suites.forecasters import configs
from parity.suites.multivariate import SERIES, per_series

model, neuralforecast_dialect = per_series(
    "TSMixer",
    configs=configs(**SERIES, batch=[3, 4], n_block=[1, 2], ff_dim=[3, 4], dropout=[0.0, 0.3], revin=[True, False]),
    small={"n_block": 1, "ff_dim": 3},
    full_size={},
)
