"""The Indian buffet process, the prior on binary features of the infinite rating and link models."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline
from thali.numerics.streams import uniform

LOGIT_LIMIT = 14.0  # beyond it a float32 membership is 0 or 1 to within rounding
_STICK_ROUNDS = 30


@inline
def draw_membership(stream: Array, others: float, n_rows: int, share: float, evidence: float) -> bool:
    """Draw whether a row holds a feature that `others` rows hold, given the data's log-odds for it.

    `share` is the concentration over the number of columns in a truncated buffet, and 0 in an endless one.
    """
    chance = uniform(stream)
    return math.log(chance * (n_rows - others) / ((1 - chance) * (others + share))) < evidence


def _sums_from(values: Array) -> Array:
    return np.cumsum(values[::-1])[::-1]


@dataclass(frozen=True, eq=False)
class Sticks:
    """The mean-field posterior of the truncated stick-breaking construction, as the features see it."""

    log_held: Array  # E log(chance of holding each feature)
    log_free: Array  # a lower bound on E log(chance of not holding it)
    divergence: float  # of the sticks from their prior

    @classmethod
    def given(cls, memberships: Array, concentration: float) -> Self:
        """Fit Beta sticks to memberships (rows x features), with the longest stick on the commonest feature."""
        from scipy.special import betaln, digamma

        counts = memberships.sum(axis=0, dtype=np.float64)
        order = np.argsort(-counts, kind="stable")
        held, free = counts[order], np.maximum(len(memberships) - counts[order], 0)
        # A row lacks feature k because some stick m <= k broke; `breaks` counts the lacks that each stick explains.
        breaks = np.diff(free, prepend=0.0)
        for _ in range(_STICK_ROUNDS):
            kept, broken = concentration + _sums_from(held) + _sums_from(breaks) - breaks, 1 + breaks
            log_kept, log_broken = (digamma(side) - digamma(kept + broken) for side in (kept, broken))
            log_held = np.cumsum(log_kept)
            first_break = log_held - log_kept + log_broken
            log_free = np.logaddexp.accumulate(first_break)
            breaks = np.exp(first_break) * _sums_from(free * np.exp(-log_free))
        divergence = (kept - concentration) * log_kept + (broken - 1) * log_broken - betaln(kept, broken)
        rank = np.argsort(order)
        return cls(log_held[rank], log_free[rank], float(np.sum(divergence - math.log(concentration))))

    @property
    def logits(self) -> Array:
        """Each feature's prior log-odds."""
        return (self.log_held - self.log_free).astype(np.float32)

    def penalty(self, memberships: Array) -> float:
        """Return the buffet's part of the variational objective, a bound on the divergence from the prior."""
        from scipy.special import entr

        counts = memberships.sum(axis=0, dtype=np.float64)
        entropy = np.sum(entr(memberships) + entr(1 - memberships), dtype=np.float64)
        return float(self.divergence - entropy - counts @ self.log_held - (len(memberships) - counts) @ self.log_free)
