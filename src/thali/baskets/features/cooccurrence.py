"""How often a candidate has shared a basket with the cart's items: item-kNN scores."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from thali.baskets.features import _cooccurrence as kernels
from thali.baskets.features.popularity import joint_sales
from thali.baskets.features.requests import Carts
from thali.engine.candidates import Candidates, Wanted
from thali.engine.family import Family
from thali.features.pairs import best_pairs
from thali.features.relations.pair_counts import BASKETS, SPLIT, ItemSums, PairCounts
from thali.numerics.arrays import Array, single
from thali.numerics.rows import Ragged, Rows
from thali.numerics.scratch import scratch
from thali.numerics.threads import Workers
from thali.selection.top import top_n

NEIGHBOURS = 100
_RARITY = 0.25  # the power of a partner's sales that counts against it as a neighbour
_DISCOUNT, _SHRINKAGE = np.float32(0.5), 4  # baskets taken off a pair's, and added to an item's
_TRUST = 0.8  # in the counts against FLIC, for a cart of one item. It falls with the root of the size
_LOGGED = ("share", "plain share", "best share", "cosine", "confidence", "most baskets")
_FLOORS = single([0.02, 0.02, 1])  # of the last three of those
_PLAIN = ("second cosine", "squared cosines", "reverse confidence", "items met")


@dataclass(frozen=True, eq=False)
class CartCooccurrence(Family[Carts]):
    name: ClassVar[str] = "co-occurrence"

    neighbours: Rows
    sums: ItemSums

    @property
    def columns(self) -> tuple[str, ...]:
        logs = [f"log {name}" for name in _LOGGED]
        return (*logs, *(f"{name} over size" for name in logs[:2]), *_PLAIN)

    def values(self, candidates: Candidates[Carts]) -> Array:
        carts, rows = candidates.requests, candidates.rows
        found = Ragged(rows.starts, rows.indices, np.zeros((len(rows.indices), kernels.MET + 1), np.float32))
        held = Ragged(carts.items.starts, carts.items.indices, carts.smallness)
        places = scratch("places in a list", len(self.neighbours), np.int32)
        kernels.gather(Ragged.of(self.neighbours), self._scales, _DISCOUNT, held, found, places)
        smallness, sums = candidates.repeated(carts.smallness)[:, None], found.values
        sums[:, : kernels.BEST_SHARE] *= smallness
        sums[:, : kernels.COSINE] += self._floors[rows.indices, None]
        sums[:, kernels.COSINE : len(_LOGGED)] += _FLOORS
        logs = np.log(sums[:, : len(_LOGGED)])
        return np.hstack([logs, logs[:, :2] * smallness, sums[:, len(_LOGGED) :]])

    def retrieve(self, candidates: Candidates[Carts], wanted: Wanted) -> Candidates[Carts]:
        best = top_n(candidates.requests.chances, 2 * wanted.depth)
        return candidates.adding(best.where(best.data > 0))

    def smooth(self, carts: Rows, chances: Array, totals: Array) -> None:
        """Turn FLIC's `chances`, whose rows add up to `totals`, into the first stage's."""
        weighted = Ragged(carts.starts, carts.indices, single(_TRUST * np.maximum(carts.sizes, 1) ** -1.5))
        kernels.smooth(Ragged.of(self.neighbours), self._scales, _DISCOUNT, weighted, totals, chances)

    @cached_property
    def _scales(self) -> Array:
        sums = self.sums
        baskets, usual = sums.baskets + _SHRINKAGE, (sums.others.sum() + 1) / (sums.baskets.sum() + 1)
        lengths = np.sqrt(np.sqrt(sums.baskets * sums.split) + 1)
        return single(1 / np.column_stack([baskets, sums.others + _SHRINKAGE * usual, lengths, baskets]))

    @cached_property
    def _floors(self) -> Array:
        """What an item scores that the cart's items never met."""
        sales = joint_sales(self.sums)
        return single(sales / sales.sum() / 2)


def find_neighbours(counts: PairCounts, workers: Workers, items: Array | None = None) -> Rows:
    """Return the neighbours of some items, or of all, best first."""
    rarities = rarities_of(counts.sums)

    def best(_: Array, pairs: Rows) -> Rows:
        pairs = Rows(pairs.starts, pairs.indices, pairs.data[:, BASKETS : SPLIT + 1 : SPLIT])
        chosen = best_pairs(pairs, merits(pairs, rarities), NEIGHBOURS)
        return chosen.where(chosen.data[:, 1] * counts.largest > 1)  # an outsized basket alone makes no neighbour

    return counts.chosen(best, workers, items)


def rarities_of(sums: ItemSums) -> Array:
    return single((sums.baskets + 50) ** (-2 * _RARITY))


def merits(neighbours: Rows, rarities: Array) -> Array:
    return neighbours.data[:, 0] * neighbours.data[:, 1] * rarities.take(neighbours.indices)
