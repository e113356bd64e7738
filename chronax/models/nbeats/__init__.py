"""NBEATS (Oreshkin et al., 2020) and NBEATSx."""

from chronax.models.nbeats.exogenous import NBEATSx as NBEATSx
from chronax.models.nbeats.model import NBEATS as NBEATS
