"""How items go together: by users, by basket and by order, each as sparse neighbours and as an embedding."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from thali.cluster.executors import Executor, OnThreads
from thali.events.features.cooccurrence import Neighbours
from thali.events.features.embeddings import Embedding, Embeddings
from thali.events.fit.corpus import Parts, Shard
from thali.events.fit.matrices import Matrix, OrderCounter, Steps, gram_product, product, strongest
from thali.numerics.arrays import Array, single
from thali.numerics.linear import leading_subspace, principal_axes, widened
from thali.numerics.quantized import Quantized, QuantizedRows
from thali.numerics.regression import rating_scores
from thali.numerics.rows import Rows
from thali.numerics.simd import LANES, padded
from thali.numerics.threads import Workers

_TASTE_RANK, _BASKET_RANK, _ORDER_RANK, _PASSES = 192, 128, 96, 3
_VECTOR_BYTES = 6_000_000, 16  # in all the embeddings: so many, and more for each event
_MOST_PAIRS, _NEIGHBOURS = 6_000_000, (24, 200)  # in one table; the least and most for an item, below 256
_KEPT_PAIRS = 4_200_000, 2  # in all the tables: so many, or more for each event
_OWN_PAIRS = 4, 10  # an item's neighbours in a table, for its first event and for each other
_PRIOR = 5.0


class LogShape(NamedTuple):
    """What a log has to learn from."""

    n_items: int
    n_events: int
    ordered: bool
    has_baskets: bool
    has_kinds: bool


class Tables(NamedTuple):
    """The costly part of the features, which only a fit computes."""

    neighbours: Neighbours
    embeddings: Embeddings


def tables_of(parts: Parts, shape: LogShape, rng: np.random.Generator, workers: Workers) -> Tables:
    builder = _Builder(parts, shape, rng, workers)
    by_users, taste = builder.shared(False, _TASTE_RANK)
    by_basket, basket = builder.shared(True, _BASKET_RANK) if shape.has_baskets else builder.none(2)
    by_order, order = builder.ordered() if shape.ordered else builder.none(3)
    tables = by_users, by_order, by_basket
    sizes = np.concatenate([table.rows.sizes for table in tables])
    kept = (len(sizes) - np.bincount(sizes, minlength=1).cumsum()).cumsum()  # at 1, 2, ... neighbours an item
    most = max(int(np.searchsorted(kept, max(_KEPT_PAIRS[0], _KEPT_PAIRS[1] * shape.n_events), "right")), 8)
    return Tables(
        Neighbours(*(table.head(most) for table in tables)),
        Embeddings(taste, basket, order, shape.has_kinds, shape.has_baskets, shape.ordered),
    )


def _steps(shard: Shard) -> Steps:
    return Steps.of(shard.history.without_disliked()[0])


class _Builder:
    """On a cluster each part is counted where it is. Threads share one copy of all the parts, and count exactly."""

    def __init__(self, parts: Parts, shape: LogShape, rng: np.random.Generator, workers: Workers) -> None:
        self.shape, self.rng, self.workers = shape, rng, workers
        self.executor: Executor = parts.executor
        self.parts = parts.keep(_steps)
        self.threads = workers if isinstance(self.executor, OnThreads) else None
        if self.threads and len(self.parts) > 1:
            self.parts = [Steps.joined(self.parts)]

    def none(self, width: int) -> tuple[QuantizedRows, Embedding]:
        count = self.shape.n_items
        pairs = Rows(np.zeros(count + 1, np.int64), np.zeros(0, np.int32), np.zeros((0, width), np.float32))
        return QuantizedRows.of(pairs), Embedding.empty(count)

    def shared(self, by_basket: bool, rank: int) -> tuple[QuantizedRows, Embedding]:
        """Describe the groups x items matrix, with large groups and popular items damped."""
        matrices = self._each(Matrix.of, self.parts, self.shape.n_items, by_basket, len(self.parts))
        totals = self._sum(Matrix.totals, matrices)
        sizes, scales = totals[:-1], single((totals[:-1] + _PRIOR) ** -0.5)
        level = np.float32(sizes.sum() / totals[-1] if totals[-1] else 1)  # so that the average weight is 1

        def gram(block: Array) -> Array:
            image = self._sum(gram_product, matrices, block * scales[:, None], self.threads)
            image *= (level * scales)[:, None]
            return image

        strengths, vectors = self._leading(gram, rank)
        pairs = self._neighbours(matrices, sizes, scales)
        entries = pairs.data[:, 0] * (level * scales).repeat(pairs.sizes)
        factors = vectors * np.sqrt(strengths)
        values = np.column_stack([entries, entries - rating_scores(pairs, factors, factors, self.workers)])
        kept = Quantized.of(widened(vectors))
        embedding = Embedding(kept, strengths, Quantized(np.zeros((0, 0), np.int8), kept.units * scales))
        return QuantizedRows.of(Rows(pairs.starts, pairs.indices, values)), embedding

    def ordered(self) -> tuple[QuantizedRows, Embedding]:
        n_items, workers = self.shape.n_items, self.workers
        counters = self._each(OrderCounter.of, self.parts, n_items)
        sizes = self._sum(OrderCounter.totals, counters)
        pairs = self._neighbours(counters, sizes, single((sizes + _PRIOR) ** -0.5))
        del counters
        forward = Rows(pairs.starts, pairs.indices, pairs.data @ single([1, 1, 0.3]))
        flipped = forward.matrix(n_items, forward.data).T.tocsr()
        backward = Rows(flipped.indptr.astype(np.int64), flipped.indices.astype(np.int32), flipped.data)
        strengths, vectors = self._leading(
            lambda block: product(backward, product(forward, block, workers), workers), _ORDER_RANK
        )
        vectors = widened(vectors)
        sources = product(forward, vectors, workers)
        sources[:, : len(strengths)] *= strengths**-0.25  # halfway to whitened
        return QuantizedRows.of(pairs), Embedding(Quantized.of(vectors), strengths, Quantized.of(sources))

    def _leading(self, gram: Callable[[Array], Array], rank: int) -> tuple[Array, Array]:
        """Return a Gram matrix's leading eigenvalues and vectors.

        Few items get few, or they would filter nothing. So do many items with few events each.
        """
        shape = self.shape
        widths = _TASTE_RANK + _BASKET_RANK * shape.has_baskets + 2 * _ORDER_RANK * shape.ordered
        share = min((_VECTOR_BYTES[0] + _VECTOR_BYTES[1] * shape.n_events) / (widths * shape.n_items), 1)
        width = min(max(int(share * rank) // LANES, 1) * LANES, padded(shape.n_items // 6 + 1))
        start = self.rng.standard_normal((shape.n_items, width), np.float32)
        image = gram(leading_subspace(gram, start, _PASSES, width=width))
        squares, axes = principal_axes(image)
        return np.sqrt(squares), image @ (axes / np.sqrt(squares))

    def _neighbours(self, counters: list[Any], sizes: Array, scales: Array) -> Rows:
        most = int(np.clip(_MOST_PAIRS // self.shape.n_items, *_NEIGHBOURS))
        pairs = strongest(self.executor, counters, most, scales)
        kept = np.minimum(_OWN_PAIRS[0] + _OWN_PAIRS[1] * (sizes - 1).clip(0), most).astype(np.int32)
        return pairs if (pairs.sizes <= kept).all() else pairs.where(pairs.places() < kept.repeat(pairs.sizes))

    def _each(self, function: Callable[..., Any], parts: list[Any], *shared: Any) -> list[Any]:
        handles = list(map(self.executor.share, shared))
        return self.executor.keep(function, [(part, *handles) for part in parts])

    def _sum(self, function: Callable[..., Array], parts: list[Any], *shared: Any) -> Array:
        return self.executor.get(self.executor.folded(_total, self._each(function, parts, *shared)))


def _total(*arrays: Array) -> Array:
    return sum(arrays[1:], arrays[0])
