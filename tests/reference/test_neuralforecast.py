import logging
import os
import random

import numpy as np
import pytest
import torch

from chronax_reference.neuralforecast import build

pytest.importorskip("neuralforecast")


def test_sizes_become_columns():
    model = build("NHITS", h=2, input_size=4, mlp_units=[[2, 2]], futr_exog_size=3, hist_exog_size=2, stat_exog_size=1)
    assert (model.futr_exog_size, model.hist_exog_size, model.stat_exog_size) == (3, 2, 1)


@pytest.mark.parametrize(
    ("loss", "outputs", "name"),
    [
        (None, 1, "MAE"),
        (None, 5, "MQLoss"),
        ("distribution", 1, "DistributionLoss"),
        ("distribution", 3, "DistributionLoss"),
        ("mixture", 3, "PMM"),
        ("mixture", 4, "GMM"),
    ],
)
def test_the_loss_has_the_width_asked_for(loss, outputs, name):
    built = build("DeepAR", h=2, lstm_hidden_size=2, outputs=outputs, loss=loss).loss
    assert (type(built).__name__, built.outputsize_multiplier) == (name, outputs)


def test_torchs_seed_decides_the_weights():
    def weights():
        return build("DLinear", h=2, input_size=4).linear_trend.weight

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        first, second = weights(), weights()
        torch.manual_seed(0)
        assert torch.equal(weights(), first)
    assert not torch.equal(first, second)


def test_a_build_leaves_no_trace(caplog, recwarn):
    def state():
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        return generators, dict(os.environ), logging.root.manager.disable

    before = state()
    with caplog.at_level(logging.INFO):
        build("GRU", h=2, encoder_hidden_size=2, random_seed=7)  # upstream warns that input_size is not set
    assert state() == before
    assert not caplog.records
    assert not recwarn


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("Dlinear", {}, ValueError, "no model 'Dlinear'. Choose from .*'DLinear'"),
        ("DLinear", {"moving_avg": 3}, TypeError, "DLinear has no option moving_avg"),
        ("DLinear", {"loss": "point", "outputs": 2}, ValueError, "got 'point' with outputs=2"),
    ],
)
def test_bad_requests_are_refused(name, options, error, message):
    with pytest.raises(error, match=message):
        build(name, h=2, input_size=4, **options)
