"""The user table, and what its columns say of someone who has rated little or nothing."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from thali.data.ids import Vocabulary, as_list, spelling
from thali.data.items import SideColumn, SideTable
from thali.errors import InputError, examples, option, shown
from thali.numerics.arrays import Array, expect, expect_array, single
from thali.numerics.rows import Rows
from thali.selection.rules import number_for

_FEWEST_HOLDERS = 3  # of a category, for it to tell of anyone else
_MOST_CATEGORIES = 64  # of a column
_KNOTS = 7


@dataclass(frozen=True, eq=False)
class Encoder:
    """Turns one column into features: a flag for each common category, or a ramp between each two quantiles.

    A sum of ramps is any piecewise linear function, so an effect of age need not be a straight line. Blanks are NaN.
    """

    label: str
    categories: tuple[str, ...]  # in lower case
    knots: Array

    @classmethod
    def of(cls, column: SideColumn) -> Self:
        if column.kind == "text":
            counts = np.bincount(column.cells.indices, minlength=column.n_values)
            commonest = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
            texts = (column.texts[at].casefold() for at in commonest if counts[at] >= _FEWEST_HOLDERS)
            return cls(column.label, tuple(dict.fromkeys(texts)), np.zeros(0))
        values = column.numbers[column.cells.indices] if column.kind in ("number", "date") else np.zeros(0)
        if len(knots := np.unique(values)) > _KNOTS:
            knots = np.unique(np.quantile(values, np.linspace(0.005, 0.995, _KNOTS)))
        return cls(column.label, (), knots)

    @property
    def width(self) -> int:
        return len(self.categories) + max(len(self.knots) - 1, 0)

    def of_rows(self, column: SideColumn, rows: Array) -> Array:
        """Encode some rows of the column."""
        if not self.width:
            return np.zeros((len(rows), 0), np.float32)
        if not self.categories:
            return self._ramps(np.append(column.numbers, np.nan)[column.codes[rows]])
        cells = column.cells.take(rows)
        return self._flags(cells, [column.texts[at] for at in cells.indices.tolist()])

    def of_value(self, column: SideColumn, value: Any) -> Array:
        """Encode a caller's value, as one row."""
        if not self.width or value is None:
            return np.full((1, self.width), np.nan, np.float32)
        if self.categories:
            texts = [tag.strip() for each in as_list(value) for tag in spelling(each).split("|")]
            return self._flags(Rows.one(np.zeros(len(texts), np.int32)), texts)
        try:
            return self._ramps(np.array([np.nan if value == "" else number_for(column, value)]))
        except InputError as error:
            problem = f"{option('context')} cannot give {shown(self.label)}: {error}."
            raise InputError(problem, argument="context") from None

    def _flags(self, cells: Rows, texts: list[str]) -> Array:
        """A row with no known category counts as blank."""
        places = np.array([self._places.get(text.casefold(), -1) for text in texts], np.intp)
        flags = np.zeros((len(cells), self.width), np.float32)
        flags[cells.owners()[places >= 0], places[places >= 0]] = 1
        flags[~flags.any(axis=1)] = np.nan
        return flags

    def _ramps(self, values: Array) -> Array:
        return single(((values[:, None] - self.knots[:-1]) / np.diff(self.knots)).clip(0, 1))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {text: at for at, text in enumerate(self.categories)}


class Effects(NamedTuple):
    """What centred features do."""

    to_rows: Array  # features x the width of a row: added to `row`
    row: Array  # of a user whose features are average
    variance: float  # of a score from such a row
    to_segments: Array  # features x segments
    lifts: Array  # items x segments: the chance of liking an item is multiplied by 1 + segments . lifts


@dataclass(frozen=True, eq=False)
class UserFeatures:
    table: SideTable
    encoders: tuple[Encoder, ...]  # one for each column
    centre: Array  # the features' means
    effects: Effects

    def of_users(self, vocabulary: Vocabulary, users: Array) -> Array:
        """Return some users' centred features, which are 0 where a cell is blank, and for a stranger."""
        features = np.zeros((len(users), len(self.centre)), np.float32)
        known = encoded(self.encoders, self.table.aligned(vocabulary), users[users >= 0])
        features[users >= 0] = np.nan_to_num(known - self.centre)
        return features

    def of_context(self, context: Mapping[str, Any]) -> Array:
        """Return the centred features, as one row, of someone whose cells the caller gives."""
        columns = self.table.columns
        places = {column.label.casefold(): at for at, column in enumerate(columns)}
        places |= {column.label: at for at, column in enumerate(columns)}
        values: list[Any] = [None] * len(columns)
        for label, value in context.items():
            if (at := places.get(label, places.get(str(label).strip().casefold()))) is None:
                known = examples((column.label for column in columns), 50)
                problem = (
                    f"{option('context')} names {shown(label)}, which is not a column. The user table has {known}."
                )
                raise InputError(problem, argument="context")
            values[at] = value
        parts = [encoder.of_value(*cell) for encoder, *cell in zip(self.encoders, columns, values, strict=True)]
        return np.nan_to_num(np.hstack([np.zeros((1, 0), np.float32), *parts]) - self.centre)

    def rows_of(self, features: Array) -> Array:
        return self.effects.row + np.einsum("uf,fk->uk", features, self.effects.to_rows)

    def segments_of(self, features: Array) -> Array:
        return np.einsum("uf,fk->uk", features, self.effects.to_segments)

    def check(self, n_items: int, width: int) -> None:
        what, effects = "the users' features", self.effects
        self.table.check()
        expect(len(self.encoders) == len(self.table.columns) and effects.variance >= 0, what)
        for encoder, column in zip(self.encoders, self.table.columns, strict=True):
            expect_array(encoder.knots, what, np.float64, (0 if column.kind == "text" else None,))
            expect(column.kind == "text" or not encoder.categories, what)
        n_features = sum(encoder.width for encoder in self.encoders)
        expect_array(self.centre, what, np.float32, (n_features,))
        expect_array(effects.to_rows, what, np.float32, (n_features, width))
        expect_array(effects.row, what, np.float32, (width,))
        expect_array(effects.to_segments, what, np.float32, (n_features, None))
        expect_array(effects.lifts, what, np.float32, (n_items, effects.to_segments.shape[1]))


def encoded(encoders: tuple[Encoder, ...], table: SideTable, rows: Array) -> Array:
    parts = [encoder.of_rows(column, rows) for encoder, column in zip(encoders, table.columns, strict=True)]
    return np.hstack([np.zeros((len(rows), 0), np.float32), *parts])
