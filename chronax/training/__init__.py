"""A compiled training step: forward, backward and the optimiser."""

from chronax.training.trainer import Trainer as Trainer
