"""Runs each kind of reference and port. No other folder asks which kind it has."""
