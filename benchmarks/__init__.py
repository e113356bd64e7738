"""Measures the ports against neuralforecast, and the gate against slower ways to run it. Run `python -m benchmarks`."""
