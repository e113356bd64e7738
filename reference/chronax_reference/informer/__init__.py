"""A plain torch Informer with upstream's state-dict keys, and a switch for each way in which the upstreams differ.

It follows the formulas with no regard for speed, and takes the options that its port takes.
"""

from chronax_reference.informer.embeddings import DataEmbedding as DataEmbedding
from chronax_reference.informer.embeddings import PositionalEmbedding as PositionalEmbedding
from chronax_reference.informer.embeddings import TimeFeatureEmbedding as TimeFeatureEmbedding
from chronax_reference.informer.embeddings import TokenEmbedding as TokenEmbedding
from chronax_reference.informer.layers import AttentionLayer as AttentionLayer
from chronax_reference.informer.layers import ConvLayer as ConvLayer
from chronax_reference.informer.layers import TransDecoderLayer as TransDecoderLayer
from chronax_reference.informer.layers import TransEncoderLayer as TransEncoderLayer
from chronax_reference.informer.model import Informer as Informer
from chronax_reference.informer.model import Seq2SeqInformer as Seq2SeqInformer
from chronax_reference.informer.upstream import from_upstream as from_upstream
