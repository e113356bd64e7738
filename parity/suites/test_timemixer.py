"""TimeMixer against neuralforecast."""

from typing import Any

from hypothesis import strategies as st

from parity.suites.forecasters import FULL_SIZE, Config, configs, fails_upstream, forecaster
from parity.suites.multivariate import SERIES
from parity.suites.timemixer_deviations import UNTRAINED_CONVOLUTION, WRONG_AXES


def divides(c: Config) -> bool:
    return c["input_size"] % c["down_sampling_window"] ** c["down_sampling_layers"] == 0


model = forecaster(
    "TimeMixer",
    configs=configs(
        **SERIES,
        input_size=[9, 12],
        d_model=[4],
        d_ff=[3],
        dropout=[0.0, 0.3],
        e_layers=[1, 2],
        top_k=[1, 3],
        decomp_method=["moving_avg", "dft_decomp"],
        moving_avg=[3, 25],
        channel_independence=[0, 1],
        down_sampling_layers=[1, 2],
        down_sampling_window=[2, 3],
        down_sampling_method=["avg", "max", "conv"],
        use_norm=[True, False],
    ).filter(divides),
    deviations=[UNTRAINED_CONVOLUTION, WRONG_AXES],
)

TINY: dict[str, Any] = {"h": 2, "input_size": 4, "batch": 2, "n_series": 2, "d_model": 4, "d_ff": 3, "e_layers": 1}

neuralforecast_dialect = forecaster(
    "TimeMixer",
    dialect="neuralforecast",
    configs=st.just(TINY | {"down_sampling_method": "conv", "decomp_method": "dft_decomp", "top_k": 2}),
    full_size=FULL_SIZE | {"batch": 2, "n_series": 7},
)

uneven_scales = fails_upstream(
    "TimeMixer",
    reason="The layers round the lengths of the scales in two ways. The port refuses a window that does not divide.",
    configs=configs(**SERIES, input_size=[5, 7], d_model=[4], e_layers=[1]),
    error=RuntimeError,
    match="shapes cannot be multiplied",
)
