"""FEDformer (Zhou et al., 2022): a decomposition transformer that mixes steps through a few of their frequencies."""

from chronax.models.fedformer.model import FEDformer as FEDformer
