"""A model of events that is kept current from a store: recording, refits, attribution and experiments."""

from thali.live.answering import Answer
from thali.live.errors import BadRowError, ConflictError, RateError, StoreError, UnknownExperimentError
from thali.live.recording import Receipt
from thali.live.service import Live

__all__ = [
    "Answer",
    "BadRowError",
    "ConflictError",
    "Live",
    "RateError",
    "Receipt",
    "StoreError",
    "UnknownExperimentError",
]
