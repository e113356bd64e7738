"""Frozen runs of a reference, which stand in for it where it cannot be installed."""
