"""Measuring models on held-out data, beside simple baselines."""
