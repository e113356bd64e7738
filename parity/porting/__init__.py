"""Writes the start of a port: a skeleton in NNX and its suite."""
