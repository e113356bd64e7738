"""`parity verify`: a model that neuralforecast saved, run there and in chronax on the user's own data."""
