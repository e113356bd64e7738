"""The gate: one file of declarations a model."""
