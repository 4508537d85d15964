"""Rating models: predictions, and lists that weigh the chance of choosing an item with the chance of liking it."""

from thali.ratings.default import RatingModel
from thali.ratings.ipm3f import IPM3F
from thali.ratings.m3f import M3F
from thali.ratings.pmf import BPMF, PMF

__all__ = ["BPMF", "IPM3F", "M3F", "PMF", "RatingModel"]
