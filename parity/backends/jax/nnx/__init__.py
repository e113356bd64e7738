"""What is particular to ports written in Flax NNX."""
