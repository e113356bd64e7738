"""RMoK (Han et al., 2024): a reversible mixture of Kolmogorov-Arnold experts."""

from chronax.models.rmok.model import RMoK as RMoK
