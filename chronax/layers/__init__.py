"""Blocks that models share, with torch's numerics and initial distributions. Channels come last."""

from chronax.layers.activations import activation as activation
from chronax.layers.cells import GRUCell as GRUCell
from chronax.layers.cells import LSTMCell as LSTMCell
from chronax.layers.cells import RNNCell as RNNCell
from chronax.layers.constant import Constant as Constant
from chronax.layers.decomposition import SeriesDecomposition as SeriesDecomposition
from chronax.layers.dropout import Dropout as Dropout
from chronax.layers.linear import Linear as Linear
from chronax.layers.mlp import MLP as MLP
from chronax.layers.norms import BatchNorm as BatchNorm
from chronax.layers.norms import LayerNorm as LayerNorm
from chronax.layers.recurrent import GRU as GRU
from chronax.layers.recurrent import LSTM as LSTM
from chronax.layers.recurrent import RNN as RNN
