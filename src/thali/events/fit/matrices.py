"""Part of a log as sparse matrices, and what the tables of related items need of each: products and top pairs."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from thali.cluster.executors import Executor, OnThreads
from thali.events.features._select import BINS
from thali.events.fit._order import count_order
from thali.events.log.history import History
from thali.features.pairs import PairCounter, added, best_pairs
from thali.numerics.arrays import Array, single, starts_of
from thali.numerics.columns import transposed
from thali.numerics.keys import pack
from thali.numerics.linear import sum_rows
from thali.numerics.lookup import entries_in
from thali.numerics.rows import Ragged, Rows
from thali.numerics.simd import LANES
from thali.numerics.threads import Workers, balanced_blocks, blocks

_GROUP_PRIOR = 5.0
_MOST_GROUPS, _MOST_MEMBERS = 2000, 200  # beyond these, lists are read at a stride
_BLOCK = 100_000  # entries
_COLUMNS = 4 * LANES  # of a product at a time, since what lies between its two steps has a row for each group
_MIX = single([1, 1, 0.5])  # of a pair's values, for its strength
_SPARE, _MOST_LISTED, _MERGED_PAIRS = 2, 255, 1_500_000


class Steps(NamedTuple):
    """The items of each person's steps."""

    people: Array  # where each one's items start
    starts: Array  # and each step's
    items: Array

    @classmethod
    def of(cls, history: History) -> Self:
        return cls(np.unique(history.starts), history.step_starts(), history.item)

    @classmethod
    def joined(cls, parts: Sequence["Steps"]) -> Self:
        people, starts = (starts_of(np.concatenate([np.diff(part[at]) for part in parts])) for at in (0, 1))
        return cls(people, starts, np.concatenate([part.items for part in parts]))


class Matrix(NamedTuple):
    """People or baskets, by items."""

    counter: PairCounter

    @classmethod
    def of(cls, steps: Steps, n_items: int, by_basket: bool, n_parts: int) -> Self:
        rows, groups = Rows(steps.starts if by_basket else steps.people, steps.items), []
        for block in balanced_blocks(rows.starts, 20 * _BLOCK) or [slice(0, 0)]:
            some = rows.take(
                block.start + np.flatnonzero(np.diff(rows.starts[block.start : block.stop + 1]) > by_basket)
            )
            groups.append(some.where(entries_in(some, some) == np.arange(len(some.indices))))  # each item once
        rows, most = Rows.stacked(groups), _MOST_GROUPS // n_parts + 1
        weights = single((rows.sizes + _GROUP_PRIOR) ** -0.5)
        return cls(PairCounter.of(rows, n_items, weights, most_groups=most, most_members=_MOST_MEMBERS))

    def totals(self) -> Array:
        """Return the number of each item's groups, and lastly the summed weights of all the entries."""
        counter = self.counter
        return np.append(counter.holders.sizes, counter.weights[:, 0].astype(np.float64) @ counter.groups.sizes)

    def blocks(self) -> list[slice]:
        return self.counter.blocks()

    def top(self, items: slice, most: int, scales: Array) -> Rows:
        """Return some items' strongest partners, each with its sum times its scale."""
        pairs = self.counter.top(items, most, scales)
        return Rows(pairs.starts, pairs.indices, pairs.data * scales[pairs.indices, None])


class OrderCounter(NamedTuple):
    steps: Steps
    holders: Rows  # each item's steps
    is_first: Array  # by step: it is its person's first

    @classmethod
    def of(cls, steps: Steps, n_items: int) -> Self:
        is_first = np.zeros(len(steps.starts), bool)
        is_first[np.searchsorted(steps.starts, steps.people)] = True
        return cls(steps, transposed(Rows(steps.starts, steps.items), n_items)[0], is_first)

    def totals(self) -> Array:
        return self.holders.sizes

    def blocks(self) -> list[slice]:
        starts = self.holders.starts
        return balanced_blocks(starts + 10 * np.arange(len(starts)), max(_BLOCK, int(starts[-1]) // 64))

    def top(self, items: slice, most: int, scales: Array) -> Rows:
        """Return some items' neighbours by order, the strongest first."""
        size, n_items = items.stop - items.start, len(scales)
        buffers = (
            np.zeros((n_items, 4), np.float32),
            np.empty(n_items + 1, np.int32),
            np.empty(n_items, np.float32),
            np.empty(most, np.int32),
            np.zeros(BINS, np.int32),
        )
        out = Ragged(
            np.zeros(size + 1, np.int64), np.empty(size * most, np.int32), np.empty((size * most, 3), np.float32)
        )
        holders, steps = (self.holders.starts, self.holders.indices), (self.steps.starts, self.is_first)
        count_order(items.start, items.stop, holders, self.steps.items, steps, scales, buffers, out)
        found = out.rows()
        # A positive float's bits rise with it, and sorting values is much faster than sorting their positions.
        falling = (0x7FFFFFFF - (found.data @ _MIX).view(np.int32)).astype(np.int64)
        keys = pack(found.owners(), 0) << 8 | falling << 8 | found.places()
        order = found.starts[:-1].repeat(found.sizes) + (np.sort(keys) & 0xFF)
        return Rows(found.starts, found.indices[order], found.data[order])


def strongest(executor: Executor, counters: list[Any], most: int, scales: Array) -> Rows:
    """Return each item's strongest partners over all the counters, best first.

    On a cluster each lists more than are kept, and the lists are added up, so a weak pair may miss some of its cases.
    """
    if isinstance(executor, OnThreads):
        (counter,) = counters
        return Rows.stacked(executor.each(counter.top, counter.blocks(), most, scales))
    listed, shared, found = min(_SPARE * most, _MOST_LISTED), executor.share(scales), []
    for items in blocks(len(scales), _MERGED_PAIRS // listed):
        lists = executor.keep(_top, [(counter, items, listed, shared) for counter in counters])
        merged = executor.folded(_merged, lists, len(scales), _SPARE * listed)
        found += executor.map(_merged, [(len(scales), most, merged)])
    return Rows.stacked(found)


def _top(counter: Matrix | OrderCounter, items: slice, most: int, scales: Array) -> Rows:
    within = (slice(max(block.start, items.start), min(block.stop, items.stop)) for block in counter.blocks())
    return Rows.stacked([counter.top(block, most, scales) for block in within if block.start < block.stop])


def _merged(n_items: int, most: int, *lists: Rows) -> Rows:
    pairs = added(lists, n_items)
    return best_pairs(pairs, pairs.data @ _MIX[: pairs.data.shape[1]], most)


def gram_product(matrix: Matrix, table: Array, workers: Workers | None) -> Array:
    """Multiply a table by the items x items matrix of summed weights, which is never formed."""
    counter, out = matrix.counter, np.empty_like(table)
    for columns in blocks(table.shape[1], _COLUMNS):
        sums = product(counter.groups, np.ascontiguousarray(table[:, columns]), workers)
        sums *= counter.weights
        out[:, columns] = product(counter.holders, sums, workers)
        del sums
    return out


def product(matrix: Rows, table: Array, workers: Workers | None) -> Array:
    """Multiply a table by a sparse matrix, whose entries are ones if it has no values."""
    out = np.empty((len(matrix), table.shape[1]), np.float32)
    values = np.zeros(0, np.float32) if matrix.values is None else matrix.values

    def multiply(rows: slice) -> None:
        sum_rows(matrix.starts[rows.start : rows.stop + 1], matrix.indices, values, table, out[rows])

    (workers or Workers(1)).map(multiply, balanced_blocks(matrix.starts, _BLOCK))
    return out
