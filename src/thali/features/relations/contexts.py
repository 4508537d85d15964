"""What baskets say about pairs of items, whichever model is fitted to them.

A complement shares more baskets with an item than chance explains. An item's context is the items that it is bought
with. A substitute has the same context and yet is rarely beside it.
"""

from dataclasses import dataclass, replace

import numpy as np

from thali.features.relations._lookalikes import find_lookalikes
from thali.features.relations.pair_counts import DAMPED, PairCounts
from thali.features.relations.partners import Partners, evidence
from thali.numerics.arrays import Array, single
from thali.numerics.keys import find
from thali.numerics.rows import Ragged, Rows
from thali.numerics.threads import Workers, blocks
from thali.selection.top import top_entries

OWN_WEIGHT = 0.25  # of an item in its own context, which makes it a little similar to its partners
_CONTEXT_SIZE = 32  # the partners that describe an item
_DISCOUNT = 0.8  # the share of chance co-occurrences that is taken off, so that popular items are not in every context
_MOST_KEEPERS = 128  # of a partner that very many items keep, those to which it matters most are compared
_MOST_LOOKALIKES = 32
_SAME_CONTEXT = 0.3  # the least cosine of a substitute's context
_NEAR_BEST = 0.6  # and the least share of the best cosine that the item has with any other
_LEAST_LIFT = 1.2  # a complement is this much more often beside the item than by chance, a substitute less often
_LEAST_SHORTFALL = 2.5  # standard deviations by which a substitute's co-occurrences fall short


@dataclass(frozen=True, eq=False)
class Relations:
    contexts: Rows  # each of length 1, or empty
    complements: Rows  # best first; the values are standard deviations above chance
    substitutes: Rows  # best first; the values are the contexts' cosine times the share of co-occurrences missing

    def cosines(self, mixture: Rows, items: Array | None = None) -> Array:
        """Return the mean cosine of some items' contexts, or of all, with those of one row of weighted items."""
        contexts = self.contexts if items is None else self.contexts.take(items)
        own = mixed(self.contexts, mixture, len(self.contexts))
        own[mixture.indices] += OWN_WEIGHT * mixture.data
        products = contexts.matrix(len(own), contexts.data) @ own + OWN_WEIGHT * (own if items is None else own[items])
        return single((products / (1 + OWN_WEIGHT**2)).clip(0, 1))

    def check(self, n_items: int) -> None:
        for name in ("contexts", "complements", "substitutes"):
            getattr(self, name).check(name, n_items, n_items, np.float32)


def mixed(rows: Rows, mixture: Rows, n_items: int) -> Array:
    """Return the weighted sum of some rows of pairs, spread out."""
    chosen = rows.take(mixture.indices)
    return single(np.bincount(chosen.indices, chosen.data * mixture.data[chosen.owners()], n_items))


def find_relations(counted: PairCounts, partners: Partners, workers: Workers) -> Relations:
    pairs = partners.pairs
    # An item has every other as a candidate, so chance alone gives some evidence to the best of them.
    significant = np.sqrt(2 * np.log(len(counted)) + 3)
    expected = partners.expected(pairs)
    scores = evidence(pairs.data, expected)
    supported = (scores > significant) & (pairs.data > np.maximum(_LEAST_LIFT * expected, 1))
    complements = Rows(pairs.starts, pairs.indices, scores).where(supported)

    weights = ((pairs.data - _DISCOUNT * expected) / np.sqrt(partners.degrees[pairs.indices])).astype(np.float32)
    weights[weights <= 0] = -np.inf
    starts, closest = top_entries(weights, pairs.starts, _CONTEXT_SIZE)
    contexts = Rows(starts, pairs.indices[closest], weights[closest])
    lengths = np.sqrt(np.bincount(contexts.owners(), weights[closest] ** 2, len(contexts))).astype(np.float32)
    contexts = replace(contexts, values=weights[closest] / lengths[contexts.owners()])
    shares = pairs.data[closest] / np.sqrt(partners.counts[contexts.indices])
    lookalikes = _lookalikes(contexts, shares, workers)
    return Relations(contexts, complements, _substitutes(counted, partners, *lookalikes, significant))


def _lookalikes(contexts: Rows, shares: Array, workers: Workers) -> tuple[Rows, Array]:
    """Return each item's lookalikes with their cosines, and how often their shared context should make them meet."""
    transposed = Rows.from_pairs(contexts.indices, contexts.owners(), len(contexts), np.arange(len(shares)))
    starts, links = top_entries(contexts.data[transposed.data], transposed.starts, _MOST_KEEPERS)
    sources = transposed.data[links]
    kept_by = Ragged(starts, transposed.indices[links], contexts.data[sources])
    both_shares = np.stack([shares, np.resize(shares[sources], len(shares))], dtype=np.float32)

    def search(block: slice) -> tuple[Rows, Array]:
        n_rows = block.stop - block.start
        found = Ragged.room(n_rows, n_rows * min(len(contexts), _CONTEXT_SIZE * _MOST_KEEPERS))
        expected = np.empty_like(found.values)
        find_lookalikes(Ragged.of(contexts), kept_by, both_shares, block.start, _SAME_CONTEXT, found, expected)
        starts, best = top_entries(found.values, found.starts, _MOST_LOOKALIKES)
        return Rows(starts, found.indices[best], found.values[best]), expected[best]

    parts, expected = zip(*workers.map(search, blocks(len(contexts), 1024)), strict=True)
    return Rows.stacked(parts), np.concatenate(expected)


def _substitutes(
    counted: PairCounts, partners: Partners, lookalikes: Rows, expected: Array, significant: float
) -> Rows:
    expected = np.maximum(expected, partners.expected(lookalikes))
    cosines = lookalikes.data
    testable = expected > _LEAST_SHORTFALL**2 / 2  # below this, even no co-occurrence at all proves nothing
    testable &= cosines >= _NEAR_BEST * cosines[lookalikes.starts[lookalikes.owners()]]
    lookalikes, cosines, expected = lookalikes.where(testable), cosines[testable], expected[testable]
    counts = np.zeros(len(expected), np.float32)
    for block in blocks(len(subjects := np.flatnonzero(lookalikes.sizes)), 256):
        pairs, asked = counted.partners(subjects[block]), lookalikes.take(subjects[block])
        first = lookalikes.starts[subjects[block.start]]
        counts[first : first + len(asked.indices)] = np.append(pairs.data[:, DAMPED], 0)[
            find(pairs.keys(), asked.keys())
        ]
    rare = (evidence(counts, expected) < -_LEAST_SHORTFALL) & (counts * _LEAST_LIFT < expected)
    rare &= evidence(counts, partners.expected(lookalikes)) <= significant
    if counted.most is not None:  # a pair that is missing from a full list may have been dropped
        rare &= (counts > 0) | (counted.sizes[lookalikes.owners()] < counted.most)
    scores = np.where(rare, cosines * (1 - counts / expected), -np.inf).astype(np.float32)
    starts, best = top_entries(scores, lookalikes.starts, _MOST_LOOKALIKES)
    return Rows(starts, lookalikes.indices[best], scores[best])
