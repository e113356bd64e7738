"""Runs an NNX module: traced once for each shape, with its draws scripted and its layers tapped."""
