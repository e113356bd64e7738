"""Checks that a port starts as its reference does: the same constants, and weights from the same distributions."""
