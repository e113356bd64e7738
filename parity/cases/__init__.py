"""What to run: inputs, shapes, weights and configs."""
