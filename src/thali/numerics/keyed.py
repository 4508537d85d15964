"""A table by integer key that is changed by making a new one, at a cost that hardly depends on its size."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from thali.numerics.arrays import Array, expect, expect_array
from thali.numerics.keys import find, run_starts


class Run(NamedTuple):
    keys: Array  # int64, ascending
    columns: tuple[Array, ...]  # each has a row for each key

    def overwritten(self, newer: "Run") -> "Run":
        if not len(self.keys):
            return newer
        added = newer.keys[find(self.keys, newer.keys) < 0]
        if len(added):
            keys = np.concatenate([self.keys, added])
            order = keys.argsort(kind="stable")  # which merges two runs in linear time
            keys, columns = keys[order], tuple(old.take(order, axis=0, mode="clip") for old in self.columns)
        else:
            keys, columns = self.keys, tuple(old.copy() for old in self.columns)
        places = keys.searchsorted(newer.keys)
        for column, new in zip(columns, newer.columns, strict=True):
            column[places] = new
        return Run(keys, columns)


@dataclass(frozen=True, eq=False)
class KeyedTable:
    """Rows that were put lately are kept apart, and merged into the rest when they outgrow its square root."""

    settled: Run
    recent: Run

    @classmethod
    def empty(cls, *columns: Array) -> Self:
        """The `columns` have no rows, and give the types and widths."""
        run = Run(np.zeros(0, np.int64), columns)
        return cls(run, run)

    def __len__(self) -> int:
        """At least the number of keys, and 0 only if there are none."""
        return len(self.settled.keys) + len(self.recent.keys)

    def get(self, keys: Array) -> tuple[Array, list[Array]]:
        """Return which keys are there, and their rows of each column: zeros for the others."""
        settled, recent = self.settled, self.recent
        count = len(settled.keys)
        if count and settled.keys[0] == 0 and settled.keys[-1] == count - 1:
            places = np.where(keys < count, keys, -1)
        else:
            places = find(settled.keys, keys)
        is_there = places >= 0
        if count:
            rows = [column.take(places, axis=0, mode="clip") for column in settled.columns]
            for column in rows if not is_there.all() else ():
                column[~is_there] = 0
        else:
            rows = [np.zeros((len(keys), *column.shape[1:]), column.dtype) for column in settled.columns]
        if len(recent.keys) and len(found := np.flatnonzero((places := find(recent.keys, keys)) >= 0)):
            is_there[found] = True
            for column, new in zip(rows, recent.columns, strict=True):
                column[found] = new[places[found]]
        return is_there, rows

    def put(self, keys: Array, *columns: Array) -> Self:
        """Add or replace the rows of some keys, which ascend."""
        recent = self.recent.overwritten(Run(keys.astype(np.int64, copy=False), columns))
        if len(recent.keys) < 8 * np.sqrt(len(self.settled.keys)):
            return type(self)(self.settled, recent)
        return type(self)(self.settled.overwritten(recent), Run(recent.keys[:0], tuple(one[:0] for one in columns)))

    def keys_between(self, least: int, stop: int) -> Array:
        runs = [run.keys[slice(*np.searchsorted(run.keys, [least, stop]))] for run in (self.settled, self.recent)]
        return distinct(*runs) if len(runs[1]) else runs[0]

    def check(self, what: str, *shapes: tuple[type, tuple[int, ...]]) -> None:
        for run in (self.settled, self.recent):
            expect_array(run.keys, what, np.int64, (None,))
            expect((run.keys[1:] > run.keys[:-1]).all() and len(run.columns) == len(shapes), what)
            for column, (dtype, shape) in zip(run.columns, shapes, strict=True):
                expect_array(column, what, dtype, (len(run.keys), *shape))


def distinct(*parts: Array) -> Array:
    """Like `np.unique` of them all, which hashes integers and is several times slower than a sort."""
    keys = np.sort(np.concatenate(parts))
    return keys[run_starts(keys)]


def numbered(keys: Array) -> tuple[Array, Array]:
    """Return the distinct keys, none of which is negative, and the place of each key among those."""
    if len(keys) > 1000 and keys.max() < 4 * len(keys):
        is_used = np.bincount(keys) > 0
        return np.flatnonzero(is_used), (is_used.cumsum(dtype=np.int32) - 1)[keys]
    if len(keys) < 100:
        return (found := distinct(keys)), found.searchsorted(keys).astype(np.int32)
    found, places = np.unique(keys, return_inverse=True)
    return found, places.astype(np.int32)
