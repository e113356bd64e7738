"""Informer (Zhou et al., 2021): a transformer with ProbSparse attention that forecasts the horizon in one pass."""

from chronax.models.informer.dialects import DIALECTS as DIALECTS
from chronax.models.informer.dialects import Dialect as Dialect
from chronax.models.informer.forecaster import Informer as Informer
from chronax.models.informer.inputs import decoder_input as decoder_input
from chronax.models.informer.network import Seq2SeqInformer as Seq2SeqInformer
from chronax.models.informer.upstream import from_upstream as from_upstream
