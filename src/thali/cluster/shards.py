"""Ragged rows that live in the object store, a range of rows to a shard."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thali.cluster.connection import Cluster
from thali.numerics.arrays import Array, starts_of
from thali.numerics.mapped import Spool
from thali.numerics.rows import Rows


@dataclass(frozen=True, eq=False)
class Shards:
    """`references[s]` is Ray's reference to shard s: the rows from `bounds[s]` up to `bounds[s + 1]`."""

    cluster: Cluster
    references: list[Any]
    bounds: Array

    def __len__(self) -> int:
        return len(self.references)

    @property
    def n_rows(self) -> int:
        return int(self.bounds[-1])

    @property
    def slices(self) -> list[slice]:
        return [slice(int(self.bounds[at]), int(self.bounds[at + 1])) for at in range(len(self))]

    def _submit(self, function: Callable[..., Any], own: Sequence[Any] | None, shared: Iterable[Any]) -> list[Any]:
        references = [self.cluster.ray.put(value) for value in shared]
        return [
            self.cluster.submit(function, rows, int(self.bounds[at]), None if own is None else own[at], *references)
            for at, rows in enumerate(self.references)
        ]

    def map(self, function: Callable[..., Any], own: Sequence[Any] | None = None, *shared: Any) -> list[Any]:
        """Return `function(rows, first_row, own[shard], *shared)` for each shard.

        The function gets copies of its arguments, and Ray runs it again if its worker dies.
        """
        return self.cluster.get(self._submit(function, own, shared))

    def transformed(self, function: Callable[..., Any], own: Sequence[Any] | None = None, *shared: Any) -> "Shards":
        """Like `map`, but the results stay on the cluster as new shards."""
        return Shards(self.cluster, self._submit(function, own, shared), self.bounds)

    def spooled(self) -> Rows:
        """Stream the shards, one at a time, into temporary files, and return them as memory-mapped Rows."""
        sizes, indices, values, count = [], Spool(), Spool(), 0
        for reference in self.references:
            rows: Rows = self.cluster.get(reference)
            sizes.append(rows.sizes)
            indices.write(count, rows.indices)
            values.write(count, np.zeros(0) if rows.values is None else rows.values)
            count += len(rows.indices)
        found = values.mapped(count)
        return Rows(starts_of(np.concatenate(sizes)), indices.mapped(count), found if len(found) else None)

    def transposed(self, column_sizes: Array) -> "Shards":
        """Regroup the entries by column, into shards of about equal size."""
        starts = starts_of(column_sizes)
        inner = np.searchsorted(starts, np.arange(1, len(self)) * starts[-1] / len(self))
        bounds = np.unique(np.concatenate([[0], inner, [len(column_sizes)]]))
        count = len(bounds) - 1
        cuts = [
            self.cluster.submit(_cut_columns, rows, int(first), bounds, results=count + 1)
            for rows, first in zip(self.references, self.bounds, strict=False)
        ]
        references = [
            self.cluster.submit(_join_columns, int(bounds[at + 1] - bounds[at]), *(cut[at] for cut in cuts))
            for at in range(count)
        ]
        return Shards(self.cluster, references, bounds)


def _cut_columns(rows: Rows, first: int, bounds: Array) -> list[Rows | None]:
    columns = Rows.from_pairs(rows.indices, rows.owners() + np.int32(first), int(bounds[-1]), rows.values)
    # Ray returns a lone result bare, so a spare one keeps it a list.
    return [*(columns.take(np.arange(bounds[at], bounds[at + 1])) for at in range(len(bounds) - 1)), None]


def _join_columns(n_rows: int, *parts: Rows) -> Rows:
    values = [part.values for part in parts if part.values is not None]
    owners, indices = (
        np.concatenate([part.owners() for part in parts]),
        np.concatenate([part.indices for part in parts]),
    )
    return Rows.from_pairs(owners, indices, n_rows, np.concatenate(values) if values else None)
