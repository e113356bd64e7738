"""Further training, and the conformal scores that it outdates. The suite of windows shows that they are upstream's."""

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from flax import nnx

import chronax
from chronax.forecasting.weights import digest

LINEAR = {"moving_avg_window": 3, "scaler_type": "standard"}


@pytest.fixture
def scored(train, counts):
    from neuralforecast.utils import PredictionIntervals

    return train([("DLinear", LINEAR), ("DLinear", LINEAR)], counts, prediction_intervals=PredictionIntervals(3))[0]


def test_a_window_needs_an_available_history(train, counts):
    late = counts.groupby("unique_id").cumcount() >= 15
    df = counts.assign(y=counts["y"].where(late, 0), available_mask=late)
    forecaster = chronax.load(train([("DLinear", LINEAR)], df)[0])
    mask = forecaster.windows(df)[:]["mask"][..., 0]
    assert len(mask) == 14 + 8
    assert mask[:, :8].any(1).all()
    with pytest.raises(ValueError, match="There is no window to train on"):
        forecaster.windows(df.assign(available_mask=0))
    with pytest.raises(ValueError, match=r"'sample_weight' has '-1'.*a number of 0 or more"):
        forecaster.windows(df.assign(sample_weight=-1))


def test_the_trainer_takes_the_plain_step(train, counts):
    forecaster = chronax.load(train([("DLinear", LINEAR)], counts)[0])
    model, batch = forecaster.models["DLinear"], forecaster.windows(counts)[:]
    trainer = chronax.Trainer(model, optax.sgd(0.1), type(model).training_loss, block=2)
    loss, gradients = nnx.value_and_grad(type(model).training_loss)(model, batch)
    assert float(trainer.step(batch)) == pytest.approx(float(loss), rel=1e-6)
    expected = jax.tree.map(lambda weight, slope: weight - 0.1 * slope, nnx.state(model, nnx.Param), gradients)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 0, 1e-6), nnx.state(trainer.model, nnx.Param), expected)


def test_a_recurrent_model_draws_anew_at_each_step(train, counts):
    options = {"encoder_hidden_size": 4, "encoder_dropout": 0.5, "recurrent": True, "h_train": 5}
    forecaster = chronax.load(train([("GRU", options)], counts)[0], release="3.3")
    model, batch = forecaster.models["GRU"], forecaster.windows(counts)[:]
    trainer = chronax.Trainer(model, optax.sgd(0.0), type(model).training_loss)
    assert len({float(trainer.step(batch)) for _ in range(3)}) == 3
    assert trainer.model.module.h == 3


def test_a_run_that_diverges_changes_nothing(nf, train, counts):
    forecaster = chronax.load(train([("DLinear", LINEAR | {"loss": nf.losses.MSE()})], counts)[0])
    before = digest(forecaster.models["DLinear"])
    with pytest.raises(ValueError, match="so the model keeps its old weights"):
        forecaster.fine_tune(counts, steps=20, optimizer=optax.sgd(1e9))
    assert digest(forecaster.models["DLinear"]) == before


def test_scores_of_old_weights_are_neither_used_nor_saved(scored, counts, nf, tmp_path):
    forecaster = chronax.load(scored)
    before = forecaster.predict(counts, level=[80])
    forecaster.fine_tune(counts, steps=1, model="DLinear1")
    with pytest.raises(ValueError, match=r"DLinear1 .* its weights have changed .* Call calibrate"):
        forecaster.predict(counts, level=[80])
    forecaster.save(tmp_path / "one")
    assert list(nf.load(tmp_path / "one")._cs_df) == ["unique_id", "DLinear"]
    kept = chronax.load(tmp_path / "one", models=["DLinear"]).predict(counts, level=[80])
    pd.testing.assert_frame_equal(kept, before[kept.columns])
    with pytest.raises(ValueError, match="the folder has none for it"):
        chronax.load(tmp_path / "one").predict(counts, level=[80])
    forecaster.models["DLinear"].module.linear_trend.bias[...] += 1  # by any means
    forecaster.save(tmp_path / "both")
    assert nf.load(tmp_path / "both").prediction_intervals is None


def test_new_scores_are_the_errors_of_predict(train, counts, nf, tmp_path):
    df = counts.assign(price=np.cos(np.arange(len(counts))), unique_id=(counts["unique_id"] == "a") * 7)
    models = [("NHITS", {"mlp_units": [[4, 4]], "futr_exog_list": ["price"]})]
    forecaster = chronax.load(train(models, df, options={"local_scaler_type": "robust"})[0], release="3.3")
    forecaster.calibrate(df, n_windows=2, step=4)
    forecaster.save(tmp_path / "new")
    errors = []
    for cutoff in ("2024-02-23", "2024-02-27"):
        found = forecaster.predict(df[df["ds"] <= cutoff], futr_df=df).merge(df)
        errors.append(abs(found["NHITS"] - found["y"]).to_numpy().reshape(2, 3))
    np.testing.assert_allclose(nf.load(tmp_path / "new")._cs_df["NHITS"], np.stack(errors, 1).ravel(), 0, 1e-4)
    frames = {"df": df[df["ds"] <= cutoff], "futr_df": df, "level": [50]}
    pd.testing.assert_frame_equal(chronax.load(tmp_path / "new").predict(**frames), forecaster.predict(**frames))


def test_what_cannot_be_calibrated(scored, counts):
    forecaster = chronax.load(scored, models=["DLinear"])
    with pytest.raises(ValueError, match=r"need more than 24 rows\. Series 'b' has 24"):
        forecaster.calibrate(counts, n_windows=22)
    with pytest.raises(ValueError, match="series 'a' has available_mask = 0 in them"):
        forecaster.calibrate(counts.assign(available_mask=counts.index != 28))
    with pytest.raises(ValueError, match=r"The scores of \['DLinear1'\] are for other series or windows"):
        forecaster.calibrate(counts, n_windows=5)
    with pytest.raises(ValueError, match="they cover 3 steps, not h=6"):
        forecaster.predict(counts, level=[80], h=6)
