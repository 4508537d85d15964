"""Which pairs of items get a term of their own in FLIC, where each term starts, and how strong its ridge penalty is."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from thali.baskets.fit.completion._kernels import MOST_TERMS
from thali.features.relations.partners import Partners, evidence
from thali.numerics.arrays import Array
from thali.numerics.keys import pack
from thali.numerics.rows import Rows

_SHRINKAGE = (
    10  # baskets added to both items' counts, so that a few co-occurrences of rare items make no high correlation
)
_USUAL_CORRELATION = 0.1
_LEAST_STRENGTH = 0.12  # below this, the ridge would leave nothing of a term


@dataclass(frozen=True, eq=False)
class PairTerms:
    pairs: Rows  # both directions of each pair; an item's strongest come first
    mirrors: Array  # where each entry's other direction stands
    first_values: Array
    strengths: Array  # the two items' correlation, over a usual one; the higher, the weaker the ridge
    crowding: float  # how many of its partners share a basket with an item, on average

    @classmethod
    def of(cls, partners: Partners, held_out: Array, kept_share: float) -> Self:
        """Take the pairs that meet more often than chance, and in which each item is among the other's partners.

        `held_out` counts each pair in the validation baskets, which must have no say in the choice.
        """
        pairs = partners.pairs
        counts, expected = pairs.values - held_out, partners.expected(pairs) * np.float32(kept_share)
        # The larger the catalogue, the more pairs look related by luck.
        least = np.sqrt(0.7 * max(np.log(max(int(np.count_nonzero(partners.counts)), 1) / MOST_TERMS), 0))
        roots = np.sqrt(partners.counts * kept_share + _SHRINKAGE).astype(np.float32)
        owners = pairs.owners()
        excess = counts - expected - np.sqrt(np.maximum(counts, 0)) / 4
        strengths = excess / (roots[owners] * roots[pairs.indices] * _USUAL_CORRELATION)
        is_related = (counts > 1.1) & (strengths > _LEAST_STRENGTH) & (evidence(counts, expected) > least)
        chosen = np.flatnonzero(is_related & (pairs.places() < MOST_TERMS))
        mutual, mirrors = _mirrors(owners[chosen], pairs.indices[chosen])
        chosen = chosen[mutual]
        return cls(
            pairs=Rows(np.searchsorted(chosen, pairs.starts), pairs.indices[chosen]),
            mirrors=mirrors,
            first_values=0.75 * np.log(counts[chosen] / (expected[chosen] + 0.1)),
            strengths=strengths[chosen],
            crowding=float(counts[chosen].sum() / max(partners.counts.sum(), 1)),
        )

    def finished(self, values: Array) -> Rows:
        """Return the record's rows for trained values.

        Where baskets are crowded with partners, the likelihood lets many weak pairs outvote one strong one, which
        ranks worse. There, strong pairs are given more weight and weak ones less.
        """
        sharpness = 0.2 * min(max(self.crowding / 4 - 1, 0), 1)
        values = values * (self.strengths / 2.5) ** sharpness
        values = ((values + values[self.mirrors]) / 2).astype(np.float32)  # exactly symmetric
        return Rows.from_pairs(self.pairs.owners(), self.pairs.indices, len(self.pairs), values)


def _mirrors(owners: Array, others: Array) -> tuple[Array, Array]:
    """Mark the pairs that are listed in both directions, and return where each one's mirror stands among them."""
    keys = pack(np.minimum(owners, others), np.maximum(owners, others))
    order = np.argsort(keys)
    twins = np.flatnonzero(np.diff(keys[order]) == 0)
    mirrors = np.full(len(keys), -1, np.int64)
    mirrors[order[twins]], mirrors[order[twins + 1]] = order[twins + 1], order[twins]
    mutual = mirrors >= 0
    return mutual, (np.cumsum(mutual) - 1)[mirrors[mutual]]
