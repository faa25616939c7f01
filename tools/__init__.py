"""Benchmarks, the demo and set-up scripts. Run them from the checkout: `python -m tools.NAME`."""
