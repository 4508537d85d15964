"""How items go together: by people, by basket and by order, each as sparse neighbours and as an embedding."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from thali.events.fit import _pairs
from thali.events.queries.evidence._select import BINS
from thali.events.record.evidence import Embedding, Tables
from thali.events.record.history import History
from thali.numerics.arrays import Array, single, starts_of
from thali.numerics.keys import pack
from thali.numerics.linear import leading_subspace, principal_axes, sum_rows, widened
from thali.numerics.rows import Ragged, Rows
from thali.numerics.simd import padded
from thali.numerics.threads import Workers, balanced_blocks

Spread = Callable[..., list[Any]]  # (function, tasks, *shared), over threads or a cluster

_TASTE_RANK, _BASKET_RANK, _ORDER_RANK, _PASSES = 192, 128, 96, 3
_MOST_PAIRS, _NEIGHBOURS = 6_000_000, (24, 200)  # in one table; the least and most for an item, below 256
_GROUP_POWER, _ITEM_POWER, _PRIOR = 0.5, 0.5, 5.0
_BLOCK = 100_000  # entries


class LogShape(NamedTuple):
    """What a log has to learn from."""

    n_items: int
    ordered: bool
    has_baskets: bool


def tables_of(history: History, shape: LogShape, rng: np.random.Generator, workers: Workers, spread: Spread) -> Tables:
    n_items = shape.n_items
    by_people, taste = _shared(history.items, n_items, _TASTE_RANK, rng, workers, spread)
    by_basket, by_order = _room(n_items, 0, 2), _room(n_items, 0, 3)
    basket = order = Embedding.empty(n_items)
    steps = Rows(history.step_starts(), history.item)
    if shape.has_baskets:
        baskets = steps.take(np.flatnonzero(steps.sizes > 1))
        by_basket, basket = _shared(baskets, n_items, _BASKET_RANK, rng, workers, spread)
    if shape.ordered:
        by_order, order = _ordered(history, steps, n_items, rng, workers, spread)
    return Tables(by_people, by_basket, by_order, taste, basket, order)


def _shared(
    groups: Rows, n_items: int, rank: int, rng: np.random.Generator, workers: Workers, spread: Spread
) -> tuple[Ragged, Embedding]:
    """Describe the groups x items matrix, with large groups and popular items damped."""
    starts, members = np.zeros_like(groups.starts), np.empty(len(groups.indices) + 1, np.int32)
    _pairs.distinct_members(groups.starts, groups.indices, np.full(n_items, -1, np.int32), starts, members)
    groups = Rows(starts, members[: starts[-1]])
    holders = _transposed(groups, n_items)
    weights = single((groups.sizes + _PRIOR) ** -_GROUP_POWER)
    weights /= weights @ groups.sizes / max(len(groups.indices), 1) or 1
    scales = single((holders.sizes + _PRIOR) ** -_ITEM_POWER)
    forward = Rows(groups.starts, groups.indices, scales[groups.indices])
    backward = Rows(holders.starts, holders.indices, weights[holders.indices])

    def gram(block: Array) -> Array:
        return _product(backward, _product(forward, block, workers), workers) * scales[:, None]

    strengths, vectors = _leading(gram, n_items, rank, rng)
    factors = widened(vectors * np.sqrt(strengths))
    shared = (holders.starts, holders.indices), (groups.starts, groups.indices), weights, scales, factors
    neighbours = _neighbours(_pairs.count_shared, 2, holders, shared, spread)
    return neighbours, Embedding(widened(vectors), strengths, scales, np.zeros((0, 0), np.float32))


def _ordered(
    history: History, steps: Rows, n_items: int, rng: np.random.Generator, workers: Workers, spread: Spread
) -> tuple[Ragged, Embedding]:
    holders = _transposed(steps, n_items)
    is_first = np.zeros(len(steps) + 1, bool)
    is_first[np.searchsorted(steps.starts, history.starts)] = True
    scales = single((holders.sizes + _PRIOR) ** -0.5)
    shared = (holders.starts, holders.indices), history.item, (steps.starts, is_first), scales
    neighbours = _neighbours(_pairs.count_order, 3, holders, shared, spread)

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


def _transposed(groups: Rows, n_items: int) -> Rows:
    holders = Rows(starts_of(np.bincount(groups.indices, minlength=n_items)), np.empty_like(groups.indices))
    _pairs.transpose(groups.starts, groups.indices, holders.starts[:-1].copy(), holders.indices)
    return holders


def _neighbours(
    count: Callable[..., None], width: int, holders: Rows, shared: tuple[Any, ...], spread: Spread
) -> Ragged:
    most = int(np.clip(_MOST_PAIRS // len(holders), *_NEIGHBOURS))
    tasks = balanced_blocks(holders.starts + 10 * np.arange(len(holders) + 1), max(_BLOCK, len(holders.indices) // 64))
    return Ragged.of(Rows.stacked(spread(_count_block, tasks, count.__name__, len(holders), width, most, shared)))


def _room(n_items: int, n_pairs: int, width: int) -> Ragged:
    return Ragged(np.zeros(n_items + 1, np.int64), np.empty(n_pairs, np.int32), np.empty((n_pairs, width), np.float32))


def _count_block(items: slice, kernel: str, n_items: int, width: int, most: int, shared: tuple[Any, ...]) -> Rows:
    """Return some items' neighbours, the strongest first."""
    size = items.stop - items.start
    room = (
        np.zeros(n_items, np.float32), np.zeros((n_items, 4), np.float32), np.empty(n_items + 1, np.int32),
        np.empty(n_items, np.float32), np.empty(most, np.int32), np.zeros(BINS, np.int32),
    )  # fmt: skip
    out = _room(size, size * most, width)
    getattr(_pairs, kernel)(items.start, items.stop, *shared, room, out)
    found = Rows(out.starts, out.indices[: out.starts[-1]], out.values[: out.starts[-1]])
    strengths = found.data[:, 0] if width == 2 else found.data @ single([1, 1, 0.5])
    # A positive float's bits rise with it, and sorting values is much faster than sorting their positions.
    keys = (
        pack(found.owners(), 0) << 8
        | (0x7FFFFFFF - single(strengths).view(np.int32)).astype(np.int64) << 8
        | found.places()
    )
    order = found.starts[:-1].repeat(found.sizes) + (np.sort(keys) & 0xFF)
    return Rows(found.starts, found.indices[order], found.data[order])
