"""What the training baskets say about pairs of items, whichever model is fitted to them.

A complement shares more baskets with an item than chance explains. An item's context, which the record calls
its `company`, is the items that it is bought with. A substitute has the same context and yet is rarely beside it.
"""

from dataclasses import replace

import numpy as np

from thali.baskets.fit.corpus import Corpus
from thali.baskets.fit.executors import summed
from thali.baskets.fit.pairs.cooccurrence import count_pairs, evidence
from thali.baskets.fit.relations._lookalikes import find_lookalikes
from thali.baskets.record.relations import OWN_WEIGHT, Relations
from thali.model.run import Run
from thali.numerics.arrays import Array
from thali.numerics.linear import leading_subspace
from thali.numerics.rows import Ragged, Rows
from thali.numerics.streams import generator
from thali.numerics.threads import blocks
from thali.selection.top import top_entries

_CONTEXT_SIZE = 32  # the partners that describe an item
_DISCOUNT = 0.8  # the share of chance meetings that is taken off, so that popular items are not in every context
_MOST_KEEPERS = 128  # of a companion that very many items keep, those to which it matters most are compared
_MOST_LOOKALIKES = 32
_SAME_CONTEXT = 0.3  # the least cosine of a substitute's context
_NEAR_BEST = 0.6  # and the least share of the best cosine that the item has with any other
_LEAST_LIFT = 1.2  # a complement is this much more often beside the item than by chance, a substitute less often
_LEAST_SHORTFALL = 2.5  # standard deviations by which a substitute's meetings fall short
_VECTOR_WIDTH = 32


def find_relations(corpus: Corpus, run: Run) -> Relations:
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
    starts, closest = top_entries(weights, pairs.starts, _CONTEXT_SIZE)
    contexts = Rows(starts, pairs.indices[closest], weights[closest])
    lengths = np.sqrt(np.bincount(contexts.owners(), weights[closest] ** 2, len(contexts))).astype(np.float32)
    contexts = replace(contexts, values=weights[closest] / lengths[contexts.owners()])
    shares = pairs.data[closest] / np.sqrt(partners.counts[contexts.indices])
    with run.stage("Finding substitutes"):
        substitutes = _substitutes(corpus, *_lookalikes(contexts, shares, run), significant)
    return Relations(corpus.census.items.astype(np.float32), contexts, complements, substitutes)


def short_vectors(relations: Relations, seed: int) -> Array:
    """Return short vectors that point the same way for items with the same context."""
    from scipy import sparse

    n_items = len(relations.company)
    contexts = relations.company.matrix(n_items, relations.company.data)
    contexts = contexts + OWN_WEIGHT * sparse.eye_array(n_items, dtype=np.float32)
    start = generator(seed, 1).standard_normal((n_items, width := min(n_items, _VECTOR_WIDTH)), np.float32)

    def project(basis: Array) -> Array:
        return (vectors := contexts @ basis) - vectors.mean(axis=0)

    # Few passes leave the basis partly random, so it still tells apart the items of the long tail.
    return project(leading_subspace(lambda basis: contexts.T @ project(basis), contexts.T @ start, 1, width=width))


def _lookalikes(contexts: Rows, shares: Array, run: Run) -> tuple[Rows, Array]:
    """Return each item's lookalikes with their cosines, and how often their shared context should make them meet."""
    transposed = Rows.from_pairs(contexts.indices, contexts.owners(), len(contexts), np.arange(len(shares)))
    starts, links = top_entries(contexts.data[transposed.data], transposed.starts, _MOST_KEEPERS)
    sources = transposed.data[links]
    kept_by = Ragged(starts, transposed.indices[links], contexts.data[sources])
    both_shares = np.stack([shares, np.resize(shares[sources], len(shares))], dtype=np.float32)

    def find(block: slice) -> tuple[Rows, Array]:
        n_rows = block.stop - block.start
        room = Ragged.room(n_rows, n_rows * min(len(contexts), _CONTEXT_SIZE * _MOST_KEEPERS))
        expected = np.empty_like(room.values)
        find_lookalikes(Ragged.of(contexts), kept_by, both_shares, block.start, _SAME_CONTEXT, room, expected)
        starts, best = top_entries(room.values, room.starts, _MOST_LOOKALIKES)
        return Rows(starts, room.indices[best], room.values[best]), expected[best]

    found, expected = zip(*run.workers.map(find, blocks(len(contexts), 1024)), strict=True)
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
