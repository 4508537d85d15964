"""Which pairs of items get a term of their own in FLIC, where each term starts, and how firmly it is held to zero."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from thali.baskets._cooccurrence import MOST_PARTNERS
from thali.baskets.cooccurrence import Partners, evidence
from thali.numerics.arrays import Array, Rows

_SHRINKAGE = 10  # baskets added to both items' counts, so that a few meetings of rare items make no strong tie
_USUAL_COSINE = 0.1
_START = 0.5
_THR = 1.0
_SMALL = 0.0


@dataclass(frozen=True, eq=False)
class PairTerms:
    pairs: Rows  # both directions of each pair; an item's strongest come first
    mirrors: Array  # where each entry's other direction stands
    starts: Array  # the first value of each term
    ties: Array  # the cosine of the two items' baskets, over a usual one; the closer the tie, the freer the term

    @classmethod
    def of(cls, partners: Partners) -> Self:
        """Take the pairs that meet more often than chance, and in which each item is among the other's partners."""
        pairs = partners.pairs
        assert pairs.values is not None
        # The larger the catalogue, the more pairs look related by luck.
        least = np.sqrt(_THR * np.log(len(pairs) / MOST_PARTNERS)) if len(pairs) > MOST_PARTNERS else _SMALL
        pairs = pairs.where(evidence(pairs.values, partners.expected(pairs)) > least)

        owners = pairs.owners()
        keys = np.minimum(owners, pairs.indices).astype(np.int64) << 32 | np.maximum(owners, pairs.indices)
        order = np.argsort(keys)
        twins = np.flatnonzero(np.diff(keys[order]) == 0)
        mirrors = np.full(len(keys), -1, np.int64)
        mirrors[order[twins]], mirrors[order[twins + 1]] = order[twins + 1], order[twins]
        mutual = mirrors >= 0
        pairs, mirrors = pairs.where(mutual), (np.cumsum(mutual) - 1)[mirrors[mutual]]

        assert pairs.values is not None
        roots = np.sqrt(partners.counts + _SHRINKAGE).astype(np.float32)
        ties = pairs.values / (_USUAL_COSINE * roots[pairs.owners()] * roots[pairs.indices])
        starts = _START * np.log((pairs.values + 1) / (partners.expected(pairs) + 1))
        return cls(Rows(pairs.starts, pairs.indices), mirrors, starts, ties)
