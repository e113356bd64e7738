"""What corresponds on the two sides: weights, values, draws and top-k selections."""
