"""Forecasting models in Flax NNX, each proved equal to its torch original."""
