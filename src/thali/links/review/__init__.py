"""Judging a model of links: its trial on held-out data, and what the report shows."""
