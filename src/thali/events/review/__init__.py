"""Held-out measures, and what the report shows."""
