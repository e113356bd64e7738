"""DeepNPTS against neuralforecast."""

from parity.suites.forecasters import FEATURES, FULL_SIZE, configs, fails_upstream, forecaster

model = forecaster(
    "DeepNPTS",
    configs=configs(
        "futr",
        "hist",
        "stat",
        loss=["point"],
        batch=[3, 4],  # batch norm cannot train on one window
        hidden_size=[4, 5],
        batch_norm=[True, False],
        dropout=[0.0, 0.3],
        n_layers=[1, 2],
    ),
    full_size=FULL_SIZE | FEATURES,
)

several_outputs = fails_upstream(
    "DeepNPTS",
    reason="It makes point forecasts only. The port refuses more outputs too.",
    configs=configs(loss=["quantile", "distribution"]),
    error=Exception,
    match="only supports point loss functions",
)
