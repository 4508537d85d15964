"""Judging a model of ratings: its trial on held-out data, and what the report shows."""
