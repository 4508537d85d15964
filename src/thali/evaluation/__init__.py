"""Offline evaluation: splits, metrics and baselines, with a module for each task."""

from thali.evaluation.results import side_by_side
from thali.evaluation.runs import evaluate, read_like, score, split
from thali.evaluation.verdict import verdicts

__all__ = ["evaluate", "read_like", "score", "side_by_side", "split", "verdicts"]
