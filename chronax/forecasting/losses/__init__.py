"""Losses. Each also says how to read a model's output, as neuralforecast's do.

Targets and masks are `[B, h, N]`. A model's `[B, h, N · Q]` is read as `[B, h, N, Q]`, with Q = `loss.outputs`.
"""

from chronax.forecasting.losses.base import Loss as Loss
from chronax.forecasting.losses.distribution import Distribution as Distribution
from chronax.forecasting.losses.families import Bernoulli as Bernoulli
from chronax.forecasting.losses.families import NegativeBinomial as NegativeBinomial
from chronax.forecasting.losses.families import Normal as Normal
from chronax.forecasting.losses.families import Poisson as Poisson
from chronax.forecasting.losses.families import StudentT as StudentT
from chronax.forecasting.losses.implicit import HuberIQLoss as HuberIQLoss
from chronax.forecasting.losses.implicit import IQLoss as IQLoss
from chronax.forecasting.losses.isqf import ISQF as ISQF
from chronax.forecasting.losses.mixtures import GMM as GMM
from chronax.forecasting.losses.mixtures import NBMM as NBMM
from chronax.forecasting.losses.mixtures import PMM as PMM
from chronax.forecasting.losses.point import MAE as MAE
from chronax.forecasting.losses.point import MAPE as MAPE
from chronax.forecasting.losses.point import MASE as MASE
from chronax.forecasting.losses.point import MSE as MSE
from chronax.forecasting.losses.point import RMSE as RMSE
from chronax.forecasting.losses.point import SMAPE as SMAPE
from chronax.forecasting.losses.point import FreDF as FreDF
from chronax.forecasting.losses.point import HuberLoss as HuberLoss
from chronax.forecasting.losses.point import TukeyLoss as TukeyLoss
from chronax.forecasting.losses.quantile import HuberMQLoss as HuberMQLoss
from chronax.forecasting.losses.quantile import HuberQLoss as HuberQLoss
from chronax.forecasting.losses.quantile import MQLoss as MQLoss
from chronax.forecasting.losses.quantile import QuantileLoss as QuantileLoss
from chronax.forecasting.losses.tweedie import Tweedie as Tweedie
