"""Measures a suite: plants the catalogue's edits in its ports, and counts those that the gate catches."""
