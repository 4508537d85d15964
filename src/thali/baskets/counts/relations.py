"""What the training baskets say about pairs of items, whichever model is fitted to them.

A complement shares more baskets with an item than chance explains. A similar item keeps the same company. A
substitute keeps the same company and yet is rarely beside the item.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from thali.baskets.corpus import Corpus
from thali.baskets.counts._relations import find_lookalikes
from thali.baskets.counts.cooccurrence import count_pairs, evidence
from thali.baskets.executors import summed
from thali.model.run import Run
from thali.numerics.arrays import Array, expect, expect_array
from thali.numerics.rows import Ragged, Rows
from thali.numerics.streams import generator
from thali.numerics.threads import blocks
from thali.selection.top import top_entries

_COMPANY = 32  # the partners that describe an item
_DISCOUNT = 0.8  # the share of chance meetings that is taken off, so that popular items are not everyone's company
_MOST_KEEPERS = 128  # of a companion that very many items keep, those to which it matters most are compared
_MOST_LOOKALIKES = 32
_SAME_COMPANY = 0.3  # the least cosine of a substitute's company
_NEAR_BEST = 0.6  # and the least share of the best cosine that the item has with any other
_LEAST_LIFT = 1.2  # a complement is this much more often beside the item than by chance, a substitute less often
_LEAST_SHORTFALL = 2.5  # standard deviations by which a substitute's meetings fall short
_OWN_WEIGHT = 0.25  # of an item in its own company, which makes it a little similar to its partners
_VECTOR_WIDTH = 32


@dataclass(frozen=True, eq=False)
class Relations:
    counts: Array  # float32: how many baskets hold each item
    company: Rows  # rows of length 1, or empty
    complements: Rows  # best first; the values are standard deviations above chance
    substitutes: Rows  # best first; the values are the company's cosine times the share of meetings that is missing

    @classmethod
    def of(cls, corpus: Corpus, run: Run) -> Self:
        partners = corpus.partners
        pairs = partners.pairs
        # An item has every other as a candidate, so chance alone gives some evidence to the best of them.
        significant = np.sqrt(2 * np.log(corpus.n_items) + 3)
        expected = partners.expected(pairs)
        scores = evidence(pairs.data, expected)
        supported = (scores > significant) & (pairs.data > np.maximum(_LEAST_LIFT * expected, 1))
        complements = Rows(pairs.starts, pairs.indices, scores).where(supported)

        weights = ((pairs.data - _DISCOUNT * expected) / np.sqrt(partners.degrees[pairs.indices])).astype(np.float32)
        weights[weights <= 0] = -np.inf
        starts, closest = top_entries(weights, pairs.starts, _COMPANY)
        company = Rows(starts, pairs.indices[closest], weights[closest])
        lengths = np.sqrt(np.bincount(company.owners(), weights[closest] ** 2, len(company))).astype(np.float32)
        company = replace(company, values=weights[closest] / lengths[company.owners()])
        shares = pairs.data[closest] / np.sqrt(partners.counts[company.indices])
        with run.stage("Finding substitutes"):
            substitutes = _substitutes(corpus, *_lookalikes(company, shares, run), significant)
        return cls(corpus.census.items.astype(np.float32), company, complements, substitutes)

    def similarities(self, item: int) -> Array:
        """Return the cosine of each item's company with that of `item`."""
        company = self.company
        own = np.zeros(len(company), np.float32)
        own[company[item]] = company.data[company.starts[item] : company.starts[item + 1]]
        own[item] = _OWN_WEIGHT
        products = np.concatenate([[0], np.cumsum(own[company.indices] * company.data, dtype=np.float64)])
        cosines = (np.diff(products[company.starts]) + _OWN_WEIGHT * own) / (1 + _OWN_WEIGHT**2)
        return cosines.clip(0, 1).astype(np.float32)

    def vectors(self, seed: int) -> Array:
        """Return short vectors that point the same way for items that keep the same company."""
        from scipy import linalg, sparse

        n_items = len(self.company)
        company = self.company.matrix(n_items, self.company.data)
        company = company + _OWN_WEIGHT * sparse.eye_array(n_items, dtype=np.float32)
        vectors = generator(seed, 1).standard_normal((n_items, min(n_items, _VECTOR_WIDTH)), np.float32)
        # Few rounds leave the basis partly random, so it still tells apart the items of the long tail.
        for _ in range(2):
            vectors = company @ linalg.qr(company.T @ vectors, mode="economic")[0]
            vectors -= vectors.mean(axis=0)
        return vectors

    def check(self, n_items: int) -> None:
        expect_array(self.counts, "item counts", np.float32, (n_items,))
        expect((self.counts > 0).all(), "item counts")
        for name in ("company", "complements", "substitutes"):
            getattr(self, name).check(name, n_items, n_items, np.float32)


def _lookalikes(company: Rows, shares: Array, run: Run) -> tuple[Rows, Array]:
    """Return each item's lookalikes with their cosines, and how often their shared company should make them meet."""
    transposed = Rows.from_pairs(company.indices, company.owners(), len(company), np.arange(len(shares)))
    starts, links = top_entries(company.data[transposed.data], transposed.starts, _MOST_KEEPERS)
    sources = transposed.data[links]
    kept_by = Ragged(starts, transposed.indices[links], company.data[sources])
    both_shares = np.stack([shares, np.resize(shares[sources], len(shares))], dtype=np.float32)

    def find(block: slice) -> tuple[Rows, Array]:
        n_rows = block.stop - block.start
        room = Ragged.room(n_rows, n_rows * min(len(company), _COMPANY * _MOST_KEEPERS))
        expected = np.empty_like(room.values)
        find_lookalikes(Ragged.of(company), kept_by, both_shares, block.start, _SAME_COMPANY, room, expected)
        starts, best = top_entries(room.values, room.starts, _MOST_LOOKALIKES)
        return Rows(starts, room.indices[best], room.values[best]), expected[best]

    found, expected = zip(*run.workers.map(find, blocks(len(company), 1024)), strict=True)
    return Rows.stacked(found), np.concatenate(expected)


def _substitutes(corpus: Corpus, lookalikes: Rows, expected: Array, significant: float) -> Rows:
    expected = np.maximum(expected, corpus.partners.expected(lookalikes))
    cosines = lookalikes.data
    testable = expected > _LEAST_SHORTFALL**2 / 2  # below this, even no meeting at all proves nothing
    testable &= cosines >= _NEAR_BEST * cosines[lookalikes.starts[lookalikes.owners()]]
    lookalikes, cosines, expected = lookalikes.where(testable), cosines[testable], expected[testable]
    listed = corpus.executor.share(lookalikes)
    counts = summed(corpus.executor, count_pairs, [(pieces, listed) for pieces in corpus.pieces])
    rare = (evidence(counts, expected) < -_LEAST_SHORTFALL) & (counts * _LEAST_LIFT < expected)
    rare &= evidence(counts, corpus.partners.expected(lookalikes)) <= significant
    scores = np.where(rare, cosines * (1 - counts / expected), -np.inf).astype(np.float32)
    starts, best = top_entries(scores, lookalikes.starts, _MOST_LOOKALIKES)
    return Rows(starts, lookalikes.indices[best], scores[best])
