"""Which pairs of items get a term of their own in FLIC, where each term starts, and how firmly it is held to zero."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from thali.baskets.fit.pairs._cooccurrence import MOST_PARTNERS
from thali.baskets.fit.pairs.cooccurrence import Partners, evidence
from thali.numerics.arrays import Array
from thali.numerics.keys import pack
from thali.numerics.rows import Rows

_SHRINKAGE = 10  # baskets added to both items' counts, so that a few meetings of rare items make no close tie
_USUAL_CORRELATION = 0.1
_LOOSEST_TIE = 0.12  # below this, the ridge would leave nothing of a term


@dataclass(frozen=True, eq=False)
class PairTerms:
    pairs: Rows  # both directions of each pair; an item's strongest come first
    mirrors: Array  # where each entry's other direction stands
    first_values: Array
    ties: Array  # the two items' correlation, over a usual one; the closer the tie, the freer the term
    crowding: float  # how many of its partners share a basket with an item, on average

    @classmethod
    def of(cls, partners: Partners, held_out: Array, kept_share: float) -> Self:
        """Take the pairs that meet more often than chance, and in which each item is among the other's partners.

        `held_out` counts each pair in the validation baskets, which must have no say in the choice.
        """
        pairs = partners.pairs
        counts, expected = pairs.values - held_out, partners.expected(pairs) * np.float32(kept_share)
        # The larger the catalogue, the more pairs look related by luck.
        least = np.sqrt(0.7 * max(np.log(len(pairs) / MOST_PARTNERS), 0))
        roots = np.sqrt(partners.counts * kept_share + _SHRINKAGE).astype(np.float32)
        owners = pairs.owners()
        excess = counts - expected - np.sqrt(np.maximum(counts, 0)) / 4
        ties = excess / (roots[owners] * roots[pairs.indices] * _USUAL_CORRELATION)
        chosen = np.flatnonzero((counts > 1) & (ties > _LOOSEST_TIE) & (evidence(counts, expected) > least))
        mutual, mirrors = _mirrors(owners[chosen], pairs.indices[chosen])
        chosen = chosen[mutual]
        return cls(
            pairs=Rows(np.searchsorted(chosen, pairs.starts), pairs.indices[chosen]),
            mirrors=mirrors,
            first_values=0.75 * np.log(counts[chosen] / (expected[chosen] + 0.1)),
            ties=ties[chosen],
            crowding=float(counts[chosen].sum() / partners.counts.sum()),
        )

    def finished(self, values: Array) -> Rows:
        """Return the record's rows for trained values.

        Where baskets are crowded with partners, the likelihood lets many loose ties outvote one close one, which
        ranks worse. There, close ties are given more weight and loose ones less.
        """
        sharpness = 0.2 * min(max(self.crowding / 4 - 1, 0), 1)
        values = values * (self.ties / 2.5) ** sharpness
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
