"""RMoK against neuralforecast."""

from parity.suites.forecasters import configs
from parity.suites.multivariate import SERIES, per_series

model, neuralforecast_dialect = per_series(
    "RMoK",
    configs=configs(
        **SERIES,
        input_size=range(2, 9),
        batch=[3, 4],
        taylor_order=[1, 3, 4],
        jacobi_degree=[0, 1, 5],
        wavelet_function=["mexican_hat", "morlet", "dog", "meyer", "shannon"],
        dropout=[0.0, 0.3],
        revin_affine=[True, False],
    ),
    small={"jacobi_degree": 2},
    full_size={},
)
