"""The rules that can forgive a difference. `order.py` lists them, and docs/verdicts.md explains each."""
