"""Measuring models on held-out data, beside simple baselines."""

from thali.evaluation.comparison import evaluate

__all__ = ["evaluate"]
