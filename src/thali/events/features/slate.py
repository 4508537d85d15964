"""The list that is to be ranked: its length, and the numbers that came with its items, such as a search score."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from thali.engine.candidates import Candidates
from thali.engine.family import Family
from thali.events.features.requests import Requests
from thali.numerics.arrays import Array, expect_array
from thali.numerics.rows import Rows

NUMBERS = "numbers"  # the entry of `Candidates.computed` that holds them: candidates x `Slate.labels`, NaN if blank
_READINGS = ("value", "over the list's mean", "in the list's deviations", "blank")


@dataclass(frozen=True, eq=False)
class Slate(Family[Requests]):
    """Unlike other features these depend on the other candidates, which here are given and not retrieved."""

    name: ClassVar[str] = "slate"

    labels: tuple[str, ...]
    centres: Array  # each number's median in the fit, which also stands in for a blank

    @property
    def columns(self) -> tuple[str, ...]:
        return ("length", *(f"{label}, {reading}" for label in self.labels for reading in _READINGS))

    def values(self, candidates: Candidates[Requests]) -> Array:
        rows, columns = candidates.rows, [candidates.repeated(candidates.rows.sizes)]
        for given, centre in zip(candidates.computed[NUMBERS].T, self.centres, strict=True):
            values = np.where(np.isfinite(given), given - centre, 0).clip(-1e15, 1e15)
            over = values - list_means(rows, values)
            columns += [values, over, over / np.sqrt(list_means(rows, over**2) + 1e-30), ~np.isfinite(given)]
        return np.column_stack(columns)

    def check(self, n_items: int) -> None:
        expect_array(self.centres, "impressions' numbers", np.float64, (len(self.labels),))


def list_means(rows: Rows, values: Array) -> Array:
    owners = rows.owners()
    return np.bincount(owners, values)[owners] / rows.sizes[owners]


def list_ranks(rows: Rows, columns: Array) -> Array:
    """Return, for each value, the share of its list that is larger in its column."""
    keys = np.unique(-columns, return_inverse=True)[1].reshape(columns.shape)
    keys += rows.owners()[:, None] * np.int64(columns.size)
    firsts, sizes = rows.starts[:-1].repeat(rows.sizes), rows.sizes.repeat(rows.sizes)
    return np.column_stack([(np.searchsorted(np.sort(column), column) - firsts) / sizes for column in keys.T])
