"""TimeXer against neuralforecast."""

from parity.suites.forecasters import configs, fails_upstream
from parity.suites.multivariate import SERIES, per_series
from parity.suites.positions import POSITION_TABLE

model, neuralforecast_dialect = per_series(
    "TimeXer",
    configs=configs(
        "hist",
        "stat",
        **SERIES,
        input_size=range(3, 10),
        patch_len=[1, 2, 3],
        hidden_size=[4, 6],
        n_heads=[1, 2, 4],
        e_layers=[1, 2],
        d_ff=[3],
        dropout=[0.0, 0.3],
        use_norm=[True, False],
    ),
    small={"patch_len": 2, "hidden_size": 4, "n_heads": 2, "e_layers": 1, "d_ff": 3},
    full_size={"hist_exog_size": 2, "stat_exog_size": 1},
    constants=POSITION_TABLE,
)

long_patch = fails_upstream(
    "TimeXer",
    reason="A window must hold at least one patch. The port refuses it too.",
    configs=configs(**SERIES, patch_len=[9], hidden_size=[8], d_ff=[3]),
    error=RuntimeError,
    match="maximum size for tensor at dimension",
)
