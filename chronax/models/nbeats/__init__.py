"""NBEATS (Oreshkin et al., 2020)."""

from chronax.models.nbeats.model import NBEATS as NBEATS
