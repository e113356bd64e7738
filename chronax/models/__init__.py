"""One module or small package a model."""

from chronax.models.bitcn import BiTCN as BiTCN
from chronax.models.deepar import DeepAR as DeepAR
from chronax.models.deepnpts import DeepNPTS as DeepNPTS
from chronax.models.dilatedrnn import DilatedRNN as DilatedRNN
from chronax.models.dlinear import DLinear as DLinear
from chronax.models.fedformer import FEDformer as FEDformer
from chronax.models.gru import GRU as GRU
from chronax.models.informer import Informer as Informer
from chronax.models.itransformer import iTransformer as iTransformer
from chronax.models.kan import KAN as KAN
from chronax.models.lstm import LSTM as LSTM
from chronax.models.mlp import MLP as MLP
from chronax.models.mlp import MLPMultivariate as MLPMultivariate
from chronax.models.nbeats import NBEATS as NBEATS
from chronax.models.nbeats import NBEATSx as NBEATSx
from chronax.models.nhits import NHITS as NHITS
from chronax.models.nlinear import NLinear as NLinear
from chronax.models.patchtst import PatchTST as PatchTST
from chronax.models.rnn import RNN as RNN
from chronax.models.tcn import TCN as TCN
from chronax.models.tft import TFT as TFT
from chronax.models.tide import TiDE as TiDE
from chronax.models.timesnet import TimesNet as TimesNet
from chronax.models.tsmixer import TSMixer as TSMixer
from chronax.models.tsmixerx import TSMixerx as TSMixerx
from chronax.models.vanillatransformer import VanillaTransformer as VanillaTransformer
