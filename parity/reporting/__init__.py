"""Renders a `Report`. Nothing here imports torch or JAX."""
