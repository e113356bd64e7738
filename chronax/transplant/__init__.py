"""Moves weights between a torch state dict, held as NumPy arrays, and a Flax NNX module. Needs no torch."""

from chronax.transplant import layer_rules as layer_rules
from chronax.transplant import recurrent_rules as recurrent_rules
from chronax.transplant.loading import export as export
from chronax.transplant.loading import load as load
from chronax.transplant.names import matches as matches
from chronax.transplant.planning import plan as plan
from chronax.transplant.plans import Plan as Plan
from chronax.transplant.problems import Problem as Problem
from chronax.transplant.problems import TransplantError as TransplantError
from chronax.transplant.rules import Site as Site
from chronax.transplant.rules import register as register
