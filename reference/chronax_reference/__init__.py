"""Torch references: an Informer of our own, and builders for the installed neuralforecast."""
