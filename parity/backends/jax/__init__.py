"""Runs any JAX port through its jaxpr, with its draws scripted and its layers tapped."""
