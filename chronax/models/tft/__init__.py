"""The Temporal Fusion Transformer (Lim et al., 2021)."""

from chronax.models.tft.model import TFT as TFT
