"""SOFTSSharp against neuralforecast."""

from parity.suites.forecasters import configs, fails_upstream
from parity.suites.multivariate import SERIES, per_series
from parity.suites.positions import POSITION_TABLE

model, neuralforecast_dialect = per_series(
    "SOFTSSharp",
    configs=configs(
        **SERIES,
        hidden_size=[4, 6],
        d_core=[2, 3],
        e_layers=[1, 2],
        d_ff=[3],
        dropout=[0.0, 0.3],
        pe_keep_prob=[0.3, 0.7, 1.0],
        use_norm=[True, False],
    ),
    small={"hidden_size": 4, "d_core": 2, "e_layers": 1, "d_ff": 3},
    full_size={},
    constants=POSITION_TABLE,
)

odd_width = fails_upstream(
    "SOFTSSharp",
    reason="The position table is built for an even width. The port takes any.",
    configs=configs(**SERIES, hidden_size=[5, 7]),
    error=RuntimeError,
    match="The expanded size of the tensor",
)
