"""One module or small package a model."""

from chronax.models.fedformer import FEDformer as FEDformer
from chronax.models.informer import Informer as Informer
from chronax.models.itransformer import iTransformer as iTransformer
from chronax.models.patchtst import PatchTST as PatchTST
from chronax.models.timesnet import TimesNet as TimesNet
from chronax.models.tsmixerx import TSMixerx as TSMixerx
from chronax.models.vanillatransformer import VanillaTransformer as VanillaTransformer
