"""How items go together: by users, by basket and by order, each as sparse neighbours and as an embedding."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from thali.cluster.executors import Executor
from thali.events.features._select import BINS
from thali.events.features.cooccurrence import Neighbours
from thali.events.features.embeddings import Embedding, Embeddings
from thali.events.fit._order import count_order
from thali.events.log.history import History
from thali.features.pairs import PairCounter
from thali.numerics.arrays import Array, single
from thali.numerics.columns import transposed
from thali.numerics.keys import pack
from thali.numerics.linear import leading_subspace, principal_axes, sum_rows, widened
from thali.numerics.lookup import entries_in
from thali.numerics.regression import rating_scores
from thali.numerics.rows import Ragged, Rows
from thali.numerics.simd import padded
from thali.numerics.threads import Workers, balanced_blocks

_TASTE_RANK, _BASKET_RANK, _ORDER_RANK, _PASSES = 192, 128, 96, 3
_MOST_PAIRS, _NEIGHBOURS = 6_000_000, (24, 200)  # in one table; the least and most for an item, below 256
_GROUP_POWER, _ITEM_POWER, _PRIOR = 0.5, 0.5, 5.0
_MOST_GROUPS, _MOST_MEMBERS = 2000, 200  # beyond these, lists are read at a stride
_BLOCK = 100_000  # entries


class LogShape(NamedTuple):
    """What a log has to learn from."""

    n_items: int
    ordered: bool
    has_baskets: bool
    has_kinds: bool


class Tables(NamedTuple):
    """The costly part of the features, which only a fit computes."""

    neighbours: Neighbours
    embeddings: Embeddings


def tables_of(
    history: History, shape: LogShape, rng: np.random.Generator, workers: Workers, executor: Executor
) -> Tables:
    n_items = shape.n_items
    by_users, taste = _shared(history.items, n_items, _TASTE_RANK, rng, workers, executor)
    by_basket, by_order = _buffer(n_items, 0, 2), _buffer(n_items, 0, 3)
    basket = order = Embedding.empty(n_items)
    steps = Rows(history.step_starts(), history.item)
    if shape.has_baskets:
        baskets = steps.take(np.flatnonzero(steps.sizes > 1))
        by_basket, basket = _shared(baskets, n_items, _BASKET_RANK, rng, workers, executor)
    if shape.ordered:
        by_order, order = _ordered(history, steps, n_items, rng, workers, executor)
    return Tables(
        Neighbours(by_users, by_order, by_basket),
        Embeddings(taste, basket, order, shape.has_kinds, shape.has_baskets, shape.ordered),
    )


def _shared(
    groups: Rows, n_items: int, rank: int, rng: np.random.Generator, workers: Workers, executor: Executor
) -> tuple[Ragged, Embedding]:
    """Describe the groups x items matrix, with large groups and popular items damped."""
    groups = Rows(groups.starts, groups.indices)
    groups = groups.where(entries_in(groups, groups) == np.arange(len(groups.indices)))  # each item once in a group
    weights = single((groups.sizes + _PRIOR) ** -_GROUP_POWER)
    weights /= weights @ groups.sizes / max(len(groups.indices), 1) or 1
    counter = PairCounter.of(groups, n_items, weights, most_groups=_MOST_GROUPS, most_members=_MOST_MEMBERS)
    holders = counter.holders
    scales = single((holders.sizes + _PRIOR) ** -_ITEM_POWER)
    forward = Rows(groups.starts, groups.indices, scales[groups.indices])
    backward = Rows(holders.starts, holders.indices, weights[holders.indices])

    def gram(block: Array) -> Array:
        return _product(backward, _product(forward, block, workers), workers) * scales[:, None]

    strengths, vectors = _leading(gram, n_items, rank, rng)
    pairs = Rows.stacked(executor.each(_top_pairs, counter.blocks(), counter, _most_neighbours(n_items), scales))
    entries = pairs.data[:, 0] * scales[pairs.indices] * scales.repeat(pairs.sizes)
    factors = vectors * np.sqrt(strengths)
    values = np.column_stack([entries, entries - rating_scores(pairs, factors, factors, workers)])
    embedding = Embedding(widened(vectors), strengths, scales, np.zeros((0, 0), np.float32))
    return Ragged(pairs.starts, pairs.indices, values), embedding


def _top_pairs(items: slice, counter: PairCounter, most: int, scales: Array) -> Rows:
    return counter.top(items, most, scales)


def _ordered(
    history: History, steps: Rows, n_items: int, rng: np.random.Generator, workers: Workers, executor: Executor
) -> tuple[Ragged, Embedding]:
    holders = transposed(steps, n_items)[0]
    is_first = np.zeros(len(steps) + 1, bool)
    is_first[np.searchsorted(steps.starts, history.starts)] = True
    scales = single((holders.sizes + _PRIOR) ** -0.5)
    shared = (holders.starts, holders.indices), history.item, (steps.starts, is_first), scales
    tasks = balanced_blocks(holders.starts + 10 * np.arange(n_items + 1), max(_BLOCK, len(holders.indices) // 64))
    neighbours = Ragged.of(Rows.stacked(executor.each(_followers, tasks, shared)))

    forward = Rows(neighbours.starts, neighbours.indices, neighbours.values @ single([1, 1, 0.3]))
    flipped = forward.matrix(n_items, forward.data).T.tocsr()
    backward = Rows(flipped.indptr.astype(np.int64), flipped.indices.astype(np.int32), flipped.data)
    gram = lambda block: _product(backward, _product(forward, block, workers), workers)  # noqa: E731
    strengths, vectors = _leading(gram, n_items, _ORDER_RANK, rng)
    vectors = widened(vectors)
    sources = _product(forward, vectors, workers)
    sources[:, : len(strengths)] *= strengths**-0.25  # halfway to whitened
    return neighbours, Embedding(vectors, strengths, np.ones(n_items, np.float32), sources)


def _leading(gram: Callable[[Array], Array], n_items: int, rank: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return a Gram matrix's leading eigenvalues and vectors. Few items get few, or they would filter nothing."""
    width = min(rank, padded(n_items // 6 + 1))
    image = gram(leading_subspace(gram, rng.standard_normal((n_items, width), np.float32), _PASSES, width=width))
    squares, axes = principal_axes(image)
    return np.sqrt(squares), image @ (axes / np.sqrt(squares))


def _product(matrix: Rows, table: Array, workers: Workers) -> Array:
    out = np.empty((len(matrix), table.shape[1]), np.float32)

    def multiply(rows: slice) -> None:
        sum_rows(matrix.starts[rows.start : rows.stop + 1], matrix.indices, matrix.data, table, out[rows])

    workers.map(multiply, balanced_blocks(matrix.starts, _BLOCK))
    return out


def _most_neighbours(n_items: int) -> int:
    return int(np.clip(_MOST_PAIRS // n_items, *_NEIGHBOURS))


def _buffer(n_items: int, n_pairs: int, width: int) -> Ragged:
    return Ragged(np.zeros(n_items + 1, np.int64), np.empty(n_pairs, np.int32), np.empty((n_pairs, width), np.float32))


def _followers(items: slice, shared: tuple[Any, Array, Any, Array]) -> Rows:
    """Return some items' neighbours by order, the strongest first."""
    size, n_items = items.stop - items.start, len(shared[-1])
    most = _most_neighbours(n_items)
    buffers = (
        np.zeros((n_items, 4), np.float32),
        np.empty(n_items + 1, np.int32),
        np.empty(n_items, np.float32),
        np.empty(most, np.int32),
        np.zeros(BINS, np.int32),
    )
    out = _buffer(size, size * most, 3)
    count_order(items.start, items.stop, *shared, buffers, out)
    found = out.rows()
    # A positive float's bits rise with it, and sorting values is much faster than sorting their positions.
    falling = (0x7FFFFFFF - (found.data @ single([1, 1, 0.5])).view(np.int32)).astype(np.int64)
    keys = pack(found.owners(), 0) << 8 | falling << 8 | found.places()
    order = found.starts[:-1].repeat(found.sizes) + (np.sort(keys) & 0xFF)
    return Rows(found.starts, found.indices[order], found.data[order])
