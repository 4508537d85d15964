"""Side tables encoded as sparse columns of numbers, for a fit."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from thali.data.ids import Vocabulary
from thali.data.items import SideColumn, SideTable
from thali.numerics.arrays import Array, joined
from thali.numerics.rows import Rows

_MOST_DEVIATIONS = 5.0  # a number is clipped here, so that one outlier cannot steer its item's prior


class ColumnEncoder(NamedTuple):
    """What each distinct value of a column becomes: a feature's number (-1 for none), and its value there."""

    labels: list[str]
    is_category: bool
    features: Array
    values: Array

    @classmethod
    def fit(cls, column: SideColumn) -> Self:
        counts = np.bincount(column.cells.indices, minlength=column.n_values)
        if column.kind == "text":
            # A value seen once tells nothing about any other id, and among titles the few repeats are accidents.
            shared = (counts > 1) & (counts[counts > 1].sum() > counts.sum() / 10)
            labels = [f"{column.label}={column.texts[at]}" for at in np.flatnonzero(shared)]
            return cls(labels, True, np.where(shared, shared.cumsum() - 1, -1), np.ones(len(counts)))
        numbers = column.numbers
        if np.isin(numbers, (0, 1)).all():
            varies = bool(0 < counts @ numbers < len(column.cells))
            return cls([column.label] * varies, True, np.where((numbers == 1) & varies, 0, -1), numbers)
        if len(numbers) < 2:
            return cls([], False, np.full(len(numbers), -1), numbers)
        numbers = numbers / np.abs(numbers).max()  # squares of huge numbers would overflow
        numbers = numbers - np.average(numbers, weights=counts)
        numbers = (numbers / np.average(numbers**2, weights=counts) ** 0.5).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        return cls([column.label], False, np.zeros(len(numbers), np.int64), numbers)

    def encode(self, cells: Rows, first: int) -> tuple[Array, Array, Array]:
        """Return the rows, features (numbered from `first`) and values of a column's entries."""
        cells = cells.where(self.features[cells.indices] >= 0)
        return cells.owners(), self.features[cells.indices] + first, self.values[cells.indices].astype(np.float32)


def encode(columns: tuple[SideColumn, ...], n_rows: int) -> tuple[Rows, tuple[str, ...], Array]:
    """Return the sparse rows, each feature's label, and whether it is a category."""
    entries = [(np.zeros(0, np.int32), np.zeros(0, np.int64), np.zeros(0, np.float32))]
    labels, kinds = list[str](), list[bool]()
    for column in (column for column in columns if column.kind != "vector"):
        encoder = ColumnEncoder.fit(column)
        entries.append(encoder.encode(column.cells, len(labels)))
        labels += encoder.labels
        kinds += [encoder.is_category] * len(encoder.labels)
    rows, features, values = joined(entries)
    return Rows.from_pairs(rows, features, n_rows, values), tuple(labels), np.array(kinds, bool)


@dataclass(frozen=True, eq=False)
class Features:
    """One row for each id of a side table. Numbers are standardised, a missing one is absent, and a category or
    tag is a column of ones."""

    ids: Vocabulary
    rows: Rows  # positions in `columns`, with float32 values
    columns: tuple[str, ...]  # such as "year" and "genre=Drama"
    is_category: Array  # bool, for each column

    @classmethod
    def of(cls, table: SideTable | None) -> Self | None:
        return None if table is None else cls(table.ids, *encode(table.columns, len(table.ids)))

    def aligned(self, vocabulary: Vocabulary) -> Rows:
        """Return a row for each id of `vocabulary`, empty where the table does not list it."""
        positions = vocabulary.positions_in(self.ids)
        return self.rows.extended(len(self.ids) + 1).take(np.where(positions < 0, len(self.ids), positions))


@dataclass(frozen=True, eq=False)
class PairFeatures:
    """One row for each listed pair of a graph's nodes, numbered as in its Links, with columns as in Features."""

    source: Array  # int32; distinct pairs, sorted; source < target unless the graph is directed
    target: Array
    rows: Rows
    columns: tuple[str, ...]
