"""Judging a model of baskets: its trial on held-out data, and what the report shows."""
