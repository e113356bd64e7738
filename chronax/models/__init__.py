"""One module or small package a model."""
