"""A model of each loss loads, forecasts what neuralforecast does, trains, and goes back."""

import numpy as np
import pytest
import scipy.stats
from flax import nnx

import chronax
from chronax.forecasting import losses

SAMPLES = 20_000
SAMPLED = {"level": [80], "num_samples": SAMPLES}
PARAMETERS = SAMPLED | {"return_params": True}
SINGLE = {
    **{name: {} for name in ("RMSE", "MAPE", "SMAPE", "FreDF", "TukeyLoss")},
    "MASE": {"seasonality": 2},
    "QuantileLoss": {"q": 0.9},
    "HuberQLoss": {"q": 0.2, "delta": 0.5, "horizon_weight": np.array([1, 2, 0.5])},
    "HuberMQLoss": {"quantiles": [0.2, 0.5]},
}
DISTRIBUTIONS = {
    **{name: PARAMETERS for name in ("Bernoulli", "Poisson", "NegativeBinomial")},
    "Tweedie": SAMPLED | {"rho": 1.3},
    "ISQF": SAMPLED | {"num_pieces": 2},
    "GMM": PARAMETERS | {"n_components": 2, "weighted": True, "horizon_correlation": True},
    "PMM": PARAMETERS | {"n_components": 3},
    "NBMM": PARAMETERS | {"n_components": 2, "weighted": True},
}


def linear(loss, **options):
    return "DLinear", {"moving_avg_window": 3, "scaler_type": "minmax", "loss": loss, "alias": "m"} | options


def goes_back(forecaster, df, nf, folder):
    """The forecasts of both sides after a little fine-tuning, which must have moved them."""
    before = forecaster.predict(df)
    forecaster.fine_tune(df, steps=2)
    forecaster.save(folder, overwrite=True)
    after = forecaster.predict(df)
    assert not after.equals(before)
    return after, nf.predict(folder, df=df)


@pytest.mark.parametrize("name", SINGLE)
def test_losses_of_values(name, nf, train, counts, assert_same_forecasts):
    folder, _ = train([linear(getattr(nf.losses, name)(**SINGLE[name]))], counts)
    assert_same_forecasts(*goes_back(chronax.load(folder), counts, nf, folder))


@pytest.mark.parametrize("name", ["IQLoss", "HuberIQLoss"])
def test_implicit_quantiles(name, nf, train, counts, assert_same_forecasts):
    kind = getattr(nf.losses, name)
    folder, _ = train([linear(kind(8), valid_loss=kind(8) if name == "IQLoss" else None)], counts)
    forecaster = chronax.load(folder)
    assert_same_forecasts(*goes_back(forecaster, counts, nf, folder))
    for request in ({"level": [50, 90]}, {"quantiles": [0.3]}):
        theirs = nf.predict(folder, df=counts, **request)
        assert_same_forecasts(forecaster.predict(counts, **request).astype(theirs.dtypes), theirs)


def test_implicit_levels_are_drawn_as_torch_draws_them(nf):
    theirs, ours = nf.losses.IQLoss(4, 2.0, 5.0), losses.IQLoss(4, 2.0, 5.0, rngs=nnx.Rngs(0))
    theirs._init_sampling_distribution("cpu")
    first, second = (np.asarray(ours.draw_levels(np.zeros(4000, np.float32))) for _ in range(2))
    beta = scipy.stats.beta(*(float(getattr(theirs.sampling_distr, f"concentration{end}")) for end in (1, 0)))
    assert scipy.stats.kstest(first, beta.cdf).pvalue > 1e-3
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distributions(name, nf, train, counts, assert_same_forecasts):
    options, df = DISTRIBUTIONS[name], counts.assign(y=counts["y"] % 2 if name == "Bernoulli" else counts["y"] + 1)
    loss = getattr(nf.losses, name)(**options) if "MM" in name else nf.losses.DistributionLoss(name, **options)
    folder, _ = train([linear(loss)], df)
    forecaster = chronax.load(folder)
    ours, theirs = goes_back(forecaster, df, nf, folder)
    levels = {"m-lo-80": 0.1, "m-median": 0.5, "m-hi-80": 0.9}
    assert_same_forecasts(ours, theirs, sampled=["m", *levels])
    assert forecaster.predict(df).equals(ours)
    # A sample's quantile lies between the true ones that are 5 standard errors away. Tweedie has samples on each side.
    for column, level in levels.items():
        margin = 5 * np.sqrt(2 * level * (1 - level) / SAMPLES)
        low, high = forecaster.predict(df, quantiles=[level - margin, level + margin]).filter(like="_ql").T.to_numpy()
        assert ((low - 1e-4 <= theirs[column]) & (theirs[column] <= high + 1e-4)).all(), column
    low, high = forecaster.predict(df, quantiles=[0.001, 0.999]).filter(like="_ql").T.to_numpy()
    assert (abs(ours["m"] - theirs["m"]) < 5 * (high - low) / 2 / np.sqrt(SAMPLES)).all()


@pytest.mark.parametrize("level", [0.001, 0.1, 0.5, 0.975])
def test_quantiles_are_exact(level):
    rng = np.random.default_rng(0)
    size, chance = 10 ** rng.uniform(-3, 5, 300), rng.uniform(0.01, 0.99, 300)
    np.testing.assert_array_equal(losses.Poisson().quantile(level, size[:, None]), scipy.stats.poisson.ppf(level, size))
    found = losses.NegativeBinomial().quantile(level, np.stack([size, chance], -1))
    np.testing.assert_array_equal(found, scipy.stats.nbinom.ppf(level, size, 1 - chance))
    parts = np.stack([size, size / 9, chance, -size, size, 1 - chance], -1)
    y = losses.GMM(2, weighted=True).quantile(level, parts)
    reached = chance * scipy.stats.norm.cdf(y, size, size / 9) + (1 - chance) * scipy.stats.norm.cdf(y, -size, size)
    np.testing.assert_allclose(reached, level, 1e-8)


def test_a_tweedies_samples_follow_the_seed():
    first, again, other = (losses.Tweedie(1.5).quantiles([0.9], np.ones((2, 3, 1)), seed) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_counts_below_zero_are_refused(nf, train, counts):
    folder, _ = train([linear(nf.losses.DistributionLoss("NegativeBinomial"))], counts)
    with pytest.raises(ValueError, match=r"For series 'a' .* not the parameters of a NegativeBinomial"):
        chronax.load(folder).predict(counts.assign(y=counts["y"] - 100))


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true", "64-true"])
def test_other_precisions_run_in_float32(precision, nf, train, counts, assert_same_forecasts):
    folder, _ = train([linear(nf.losses.MAE(), precision=precision)], counts)
    ours, _ = goes_back(chronax.load(folder), counts, nf, folder)
    theirs = nf.load(folder)
    theirs.models[0].trainer_kwargs["precision"] = "32-true"
    assert_same_forecasts(ours, theirs.predict(counts))
