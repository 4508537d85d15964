"""The training baskets, in shards that are worked on by threads or by a cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from thali.baskets.fit.completion._kernels import LONGEST_PIECE
from thali.baskets.record.flic import without_zeros
from thali.baskets.record.seen import Seen
from thali.cluster.executors import Executor, OnCluster, OnThreads, summed
from thali.data.baskets import read_baskets
from thali.data.ids import Id, Vocabulary
from thali.data.reading import Reading
from thali.errors import Remark, counted, examples, warn
from thali.features.relations.contexts import Relations, find_relations
from thali.features.relations.counting import count_pairs
from thali.features.relations.pair_counts import PairCounts, outsized_above, usual_size
from thali.features.relations.partners import Partners
from thali.model.run import Run
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.streams import generator
from thali.numerics.threads import balanced_blocks

_SHARD_ENTRIES = 4_000_000
_LONE_BASKETS, _LONE_SALES, _LONE_SHARE = 100, 0.02, 0.9  # one-item baskets: in all, of all baskets, of the item's
_ENTRY_BYTES, _ITEM_BYTES = 20, 1000  # the least that counting pairs takes


class Census(NamedTuple):
    items: Array  # how many baskets hold each item
    sizes: Array  # how many baskets have each size, from 0 to the number of items
    alone: Array  # how many baskets hold only that item


@dataclass(frozen=True, eq=False)
class Corpus:
    """Non-empty baskets, and what every model counts in them. Each count is made when it is first asked for."""

    shards: list[Any]  # the executor's handles to Rows
    n_items: int
    executor: Executor
    run: Run
    whole: Rows | None = None
    ids: Sequence[Id] = ()  # for notes

    @classmethod
    def of(cls, sets: Rows, n_items: int, run: Run, ids: Sequence[Id] = ()) -> Self:
        """Hold baskets that are in this process's memory."""
        run.need(_ENTRY_BYTES * len(sets.indices) + _ITEM_BYTES * n_items)
        shards = []
        for block in balanced_blocks(sets.starts, _SHARD_ENTRIES):
            starts = sets.starts[block.start : block.stop + 1]
            shards.append(Rows(starts - starts[0], sets.indices[starts[0] : starts[-1]]))
        return cls(shards, n_items, OnThreads(run.workers), run, sets, ids)

    @cached_property
    def sets(self) -> Rows:
        """All but the outsized baskets, for the models that do not train on a cluster."""
        assert self.whole is not None
        return sized(self.whole, 1, self.largest)

    @property
    def n_baskets(self) -> int:
        return int(self.census.sizes.sum())

    @property
    def n_entries(self) -> int:
        return int(self.census.items.sum())

    @property
    def log_odds(self) -> Array:
        """The log odds that one of `sets` holds each item, with half a basket added either way."""
        counts = np.bincount(self.sets.indices, minlength=self.n_items)
        return np.log((without_zeros(counts) + 0.5 * (counts > 0)) / (len(self.sets) - counts + 0.5))

    @cached_property
    def census(self) -> Census:
        items, sizes, alone = summed(self.executor, _census, [(shard, self.n_items) for shard in self.shards])
        return Census(items[:-1], sizes, alone[:-1])

    @cached_property
    def largest(self) -> int:
        return outsized_above(self.census.sizes)

    @cached_property
    def pieces(self) -> list[Any]:
        """The baskets that show what goes together: all but the one-item and the outsized ones.

        Each shard's are in random order, and long ones are cut into random pieces.
        """
        tasks = [(shard, self.largest, self.run.seed, number) for number, shard in enumerate(self.shards)]
        return self.executor.keep(_pieces, tasks)

    @cached_property
    def pair_counts(self) -> PairCounts:
        with self.run.stage("Counting pairs"):
            counts = count_pairs(self.shards, self.n_items, self.executor)
        if counts.most is not None:
            self.run.fact("partners kept for each item", f"at most {counts.most:,}")
        return counts

    @cached_property
    def partners(self) -> Partners:
        return Partners.of(self.pair_counts, self.run.workers)

    @cached_property
    def relations(self) -> Relations:
        return find_relations(self.pair_counts, self.partners, self.run.workers)

    @contextmanager
    def beside(self) -> Iterator[Callable[[str, Callable[[], Any]], Callable[[], Any]]]:
        """Yield `later(title, work)`, which returns a function that gives the work's result.

        With one shard such work takes one core, so it is done in order on a thread of its own, during the block. With
        more shards, it is done when its result is first asked for.
        """

        def staged(title: str, work: Callable[[], Any]) -> Any:
            with self.run.stage(title):
                return work()

        _ = self.census, self.partners  # or two threads would each count them
        if self.run.workers.count == 1 or self.whole is None or len(self.shards) > 1:
            yield lambda title, work: cache(partial(staged, title, work))
            return
        with ThreadPoolExecutor(1, thread_name_prefix="thali") as thread:
            yield lambda title, work: thread.submit(copy_context().run, work).result

    def noting_outsized(self) -> Self:
        sizes = self.census.sizes
        if count := int(sizes[self.largest + 1 :].sum()):
            problem = f"Learned nothing about what goes together from {counted(count, 'outsized basket')}"
            found = f"up to {np.flatnonzero(sizes)[-1]:,} items, where nearly all have {usual_size(sizes):,} or fewer"
            warn(Remark(problem, found, "To learn from wholesale orders, fit them on their own."))
        return self

    def note_lone_items(self) -> None:
        """Warn of best sellers that are nearly always bought alone, such as petrol, where most other items are not."""
        counts, _, alone = self.census
        lone = (alone >= max(_LONE_BASKETS, _LONE_SALES * self.n_baskets)) & (alone >= _LONE_SHARE * counts)
        if lone.any() and alone[~lone].sum() < counts[~lone].sum() / 4:
            problem = f"Found {counted(int(lone.sum()), 'best seller')} nearly always bought alone"
            found = examples(self.ids[item] for item in np.flatnonzero(lone).tolist() if self.ids)
            warn(Remark(problem, found, "A one-item basket does not make its item likelier to join a cart."))


class BasketSource(NamedTuple):
    """Baskets that have been read, here or by a cluster's workers."""

    items: Vocabulary
    reading: Reading
    inputs: object  # what tells this data from other data, for a checkpoint
    corpus: Callable[[Run], Corpus]
    seen: Seen


@contextmanager
def open_baskets(data: Any, cluster: str | None) -> Iterator[BasketSource]:
    if cluster is None:
        baskets = read_baskets(data)
        sets, items = baskets.sets, baskets.items
        yield BasketSource(
            items,
            baskets.reading,
            (sets, items),
            lambda run: Corpus.of(sets, len(items), run, items.ids).noting_outsized(),
            Seen.nothing().adding(baskets),
        )
        return
    from thali.cluster.connection import connect
    from thali.cluster.sharding import shard_baskets

    with connect(cluster) as connection:
        sharded, executor = shard_baskets(connection, data, Seen.nothing().adding), OnCluster(connection)
        shards, items = sharded.rows.references, sharded.items
        inputs = (sharded.fingerprint, items)
        yield BasketSource(
            items,
            sharded.reading,
            inputs,
            lambda run: Corpus(shards, len(items), executor, run, ids=items.ids).noting_outsized(),
            Seen.joined(sharded.outlines),
        )


def _census(sets: Rows, n_items: int) -> Array:
    alone = sets.indices[sets.starts[:-1][sets.sizes == 1]]
    return np.stack([np.bincount(values, minlength=n_items + 1) for values in (sets.indices, sets.sizes, alone)])


def sized(sets: Rows, least: int, most: int) -> Rows:
    """Return the baskets that hold from `least` to `most` items."""
    return sets.take(np.flatnonzero((sets.sizes >= least) & (sets.sizes <= most)))


def _pieces(sets: Rows, largest: int, seed: int, number: int) -> Rows:
    sets, rng = sized(sets, 2, largest), generator(seed, 0, number)
    sizes = sets.sizes
    items, cuts = sets.indices, [sets.starts]
    for row in np.flatnonzero(sizes > LONGEST_PIECE):
        rng.shuffle(items[sets.starts[row] : sets.starts[row + 1]])
        count = -(-sizes[row] // LONGEST_PIECE)
        cuts.append(sets.starts[row] + np.arange(1, count) * sizes[row] // count)
    pieces = Rows(np.sort(np.concatenate(cuts)), items)
    return pieces.take(rng.permutation(len(pieces)))
