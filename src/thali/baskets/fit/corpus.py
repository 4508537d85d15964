"""The training baskets, in shards that are worked on by threads or by a cluster."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from thali.baskets.fit.executors import Executor, OnCluster, OnThreads, summed
from thali.baskets.fit.pairs._cooccurrence import LONGEST_PIECE
from thali.baskets.fit.pairs.cooccurrence import Partners, find_partners
from thali.data.baskets import read_baskets
from thali.data.containers import Reading
from thali.data.ids import Vocabulary
from thali.model.run import Run
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.streams import generator
from thali.numerics.threads import balanced_blocks

_SHARD_ENTRIES = 4_000_000
_ENTRY_BYTES, _ITEM_BYTES = 20, 1000  # the least that counting pairs takes


class Census(NamedTuple):
    items: Array  # how many baskets hold each item
    sizes: Array  # how many baskets have each size, from 0 to the number of items


@dataclass(frozen=True, eq=False)
class Corpus:
    """Non-empty baskets, and what every model counts in them. Each count is made when it is first asked for."""

    shards: list[Any]  # the executor's handles to Rows
    n_items: int
    executor: Executor
    run: Run
    whole: Rows | None = None

    @classmethod
    def of(cls, sets: Rows, n_items: int, run: Run) -> Self:
        """Hold baskets that are in this process's memory."""
        run.need(_ENTRY_BYTES * len(sets.indices) + _ITEM_BYTES * n_items)
        shards = []
        for block in balanced_blocks(sets.starts, _SHARD_ENTRIES):
            starts = sets.starts[block.start : block.stop + 1]
            shards.append(Rows(starts - starts[0], sets.indices[starts[0] : starts[-1]]))
        return cls(shards, n_items, OnThreads(run.workers), run, sets)

    @property
    def sets(self) -> Rows:
        """All the baskets, for the models that do not train on a cluster."""
        assert self.whole is not None
        return self.whole

    @property
    def n_baskets(self) -> int:
        return int(self.census.sizes.sum())

    @property
    def n_entries(self) -> int:
        return int(self.census.items.sum())

    @property
    def log_odds(self) -> Array:
        """The log odds that a basket holds each item, with half a basket added either way."""
        return np.log((self.census.items + 0.5) / (self.n_baskets - self.census.items + 0.5))

    @cached_property
    def census(self) -> Census:
        items, sizes = summed(self.executor, _census, [(shard, self.n_items) for shard in self.shards])
        return Census(items[:-1], sizes)

    @cached_property
    def pieces(self) -> list[Any]:
        """Each shard in random order, with its long baskets cut into random pieces."""
        return self.executor.keep(_pieces, [(shard, self.run.seed, number) for number, shard in enumerate(self.shards)])

    @cached_property
    def partners(self) -> Partners:
        return find_partners(self.pieces, self.n_items, self.executor, self.run)


class BasketSource(NamedTuple):
    """Baskets that have been read, here or by a cluster's workers."""

    items: Vocabulary
    reading: Reading
    inputs: object  # what tells this data from other data, for a checkpoint
    corpus: Callable[[Run], Corpus]


@contextmanager
def open_baskets(data: Any, cluster: str | None) -> Iterator[BasketSource]:
    if cluster is None:
        baskets = read_baskets(data)
        sets, items = baskets.sets, baskets.items
        yield BasketSource(items, baskets.reading, (sets, items), lambda run: Corpus.of(sets, len(items), run))
        return
    from thali.cluster.connection import connect
    from thali.cluster.sharding import shard_baskets

    with connect(cluster) as connection:
        sharded, executor = shard_baskets(connection, data), OnCluster(connection)
        shards, items = sharded.rows.references, sharded.items
        inputs = (sharded.fingerprint, items, executor.count)
        yield BasketSource(items, sharded.reading, inputs, lambda run: Corpus(shards, len(items), executor, run))


def _census(sets: Rows, n_items: int) -> Array:
    return np.stack([np.bincount(values, minlength=n_items + 1) for values in (sets.indices, sets.sizes)])


def _pieces(sets: Rows, seed: int, number: int) -> Rows:
    rng = generator(seed, 0, number)
    sizes = sets.sizes
    items, cuts = sets.indices.copy(), [sets.starts]
    for row in np.flatnonzero(sizes > LONGEST_PIECE):
        rng.shuffle(items[sets.starts[row] : sets.starts[row + 1]])
        count = -(-sizes[row] // LONGEST_PIECE)
        cuts.append(sets.starts[row] + np.arange(1, count) * sizes[row] // count)
    pieces = Rows(np.sort(np.concatenate(cuts)), items)
    return pieces.take(rng.permutation(len(pieces)))
