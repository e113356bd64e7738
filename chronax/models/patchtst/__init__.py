"""PatchTST (Nie et al., 2023): a transformer encoder whose tokens are patches of the series."""

from chronax.models.patchtst.model import PatchTST as PatchTST
