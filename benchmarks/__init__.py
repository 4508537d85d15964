"""Measurements of thali beside its peers. Run one with `python -m benchmarks.<topic>`."""
