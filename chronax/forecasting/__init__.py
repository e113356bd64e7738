"""Models trained in neuralforecast, run in JAX: saved folders, frames, windows, scalers and losses.

The entry points are `chronax.load` and `chronax.load_informer`.
"""
