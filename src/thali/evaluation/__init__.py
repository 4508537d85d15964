"""Offline evaluation: splits, metrics and baselines, with a module for each task."""

from thali.evaluation.runs import evaluate, read_like, score, side_by_side, split

__all__ = ["evaluate", "read_like", "score", "side_by_side", "split"]
