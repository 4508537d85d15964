"""Ragged rows in compressed form."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from thali.numerics.arrays import Array, expect, expect_array, starts_of
from thali.numerics.keys import pack


@dataclass(frozen=True, eq=False)
class Rows:
    """Ragged rows of indices: row r is `indices[starts[r]:starts[r + 1]]`, with optional `values` beside them."""

    starts: Array  # int64
    indices: Array  # int32
    values: Array | None = None

    @classmethod
    def from_pairs(cls, rows: Array, columns: Array, n_rows: int, values: Array | None = None) -> Self:
        """Group (row, column) pairs by row, with columns ascending. Repeats are kept."""
        keys = pack(rows, columns)
        if values is None:
            keys.sort()
            columns = keys.astype(np.int32)
        else:
            order = np.argsort(keys, kind="stable")
            del keys
            columns, values = columns[order].astype(np.int32, copy=False), values[order]
        return cls(starts_of(np.bincount(rows, minlength=n_rows)), columns, values)

    @classmethod
    def from_keys(cls, keys: Array, n_rows: int, values: Array | None = None) -> Self:
        """Group packed (row, column) pairs that are already in order of row."""
        return cls(np.searchsorted(keys, pack(np.arange(n_rows + 1), 0)), keys.astype(np.int32), values)

    @classmethod
    def one(cls, indices: Array, values: Array | None = None) -> Self:
        return cls(np.array([0, len(indices)]), indices, values)

    @classmethod
    def empty(cls, n_rows: int, values: type | None = None) -> Self:
        return cls(
            np.zeros(n_rows + 1, np.int64), np.zeros(0, np.int32), None if values is None else np.zeros(0, values)
        )

    @classmethod
    def stacked(cls, parts: Sequence["Rows"]) -> Self:
        """Join one or more sets of rows, end to end."""
        values = [part.values for part in parts if part.values is not None]
        starts = starts_of(np.concatenate([part.sizes for part in parts]))
        return cls(starts, np.concatenate([part.indices for part in parts]), np.concatenate(values) if values else None)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, row: int) -> Array:
        return self.indices[self.starts[row] : self.starts[row + 1]]

    @property
    def sizes(self) -> Array:
        return self.starts[1:] - self.starts[:-1]

    @property
    def data(self) -> Array:
        """The values, of rows that are known to have them."""
        assert self.values is not None
        return self.values

    def owners(self) -> Array:
        """Return the row of every entry."""
        if len(self.starts) == 2:  # here and below: a single request is mostly NumPy's fixed costs
            return np.zeros(len(self.indices), np.int32)
        return np.arange(len(self), dtype=np.int32).repeat(self.sizes)

    def places(self) -> Array:
        """Return the place of every entry in its row, from 0."""
        entries = np.arange(len(self.indices))
        return entries if len(self.starts) == 2 else entries - self.starts[:-1].repeat(self.sizes)

    def keys(self) -> Array:
        """Return every entry's row and index, packed."""
        return pack(self.owners(), self.indices)

    def beside(self, other: "Rows") -> "Rows":
        """Return each row followed by the same row of `other`."""
        both = Rows.stacked([self, other]).take(np.arange(2 * len(self)).reshape(2, -1).T.ravel())
        return Rows(both.starts[::2].copy(), both.indices, both.values)

    def head(self, n: int) -> Self:
        """Return the first n entries of each row."""
        if len(self.starts) == 2:
            return self.one(self.indices[:n], None if self.values is None else self.values[:n])
        return self.where(self.places() < n)

    def extended(self, n_rows: int) -> Self:
        """Add empty rows at the end, up to `n_rows`."""
        return type(self)(np.pad(self.starts, (0, n_rows - len(self)), "edge"), self.indices, self.values)

    def matrix(self, n_columns: int, values: Array | None = None) -> Any:
        """Return a SciPy sparse matrix with these `values`, by default float32 ones."""
        from scipy.sparse import csr_array

        values = np.ones(len(self.indices), np.float32) if values is None else values
        return csr_array((values, self.indices, self.starts), shape=(len(self), n_columns))

    def take(self, rows: Array) -> Self:
        """Return the given rows, in the given order."""
        first = self.starts[rows]
        sizes = self.starts[rows + 1] - first
        starts = starts_of(sizes)
        entries = (first - starts[:-1]).repeat(sizes)
        entries += np.arange(starts[-1])
        return type(self)(starts, self.indices[entries], None if self.values is None else self.values[entries])

    def where(self, keep: Array) -> Self:
        """Return the same rows with only the entries that the mask `keep` marks."""
        indices, values = self.indices[keep], None if self.values is None else self.values[keep]
        starts = np.array([0, len(indices)]) if len(self.starts) == 2 else starts_of(keep)[self.starts]
        return type(self)(starts, indices, values)

    def check(self, what: str, n_rows: int | None, n_columns: int, values: type | None = None) -> None:
        """Raise ValueError unless kernels can walk these rows safely. `values` is their dtype, if they have any."""
        expect_array(self.starts, what, np.int64, (None if n_rows is None else n_rows + 1,))
        expect(len(self.starts) and self.starts[0] == 0 and (self.starts[1:] >= self.starts[:-1]).all(), what)
        expect_array(self.indices, what, np.int32, (int(self.starts[-1]),), below=n_columns)
        expect((values is None) == (self.values is None), what)
        if values is not None and self.values is not None:
            expect_array(self.values, what, values, self.indices.shape)


class Ragged(NamedTuple):
    """Rows with values, in the form that kernels take and fill."""

    starts: Array
    indices: Array
    values: Array

    @classmethod
    def of(cls, rows: Rows) -> "Ragged":
        return cls(rows.starts, rows.indices, rows.data)

    @classmethod
    def room(cls, n_rows: int, n_entries: int) -> "Ragged":
        """Make rows to fill, with a spare entry for kernels that write first and then decide whether to keep."""
        capacity = n_entries + 1
        return cls(np.zeros(n_rows + 1, np.int64), np.empty(capacity, np.int32), np.empty(capacity, np.float32))

    def rows(self) -> Rows:
        return Rows(self.starts, self.indices[: self.starts[-1]], self.values[: self.starts[-1]])
