"""TimeMixer (Wang et al., 2024): mixes the seasons and trends of a window at several resolutions."""

from chronax.models.timemixer.model import TimeMixer as TimeMixer
