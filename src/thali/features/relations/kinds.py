"""Which column of the item table says what kind of thing an item is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from thali.features.field_weights import PairSample
from thali.features.fields import Field
from thali.numerics.arrays import Array
from thali.numerics.keys import pack
from thali.numerics.rows import Rows

_TELLING = 0.075  # a kind has at least this excess of matches among items that behave alike
_NESTED = 0.8  # a column is coarser than another if this share of the other's matches are matches of its own


def find_kinds(fields: Sequence[Field], behaviour: Any, counts: Array) -> list[Field]:
    """Choose the category whose members behave alike even when they have nothing else in common.

    Two products of one type do, whoever makes them. Two of one maker or one aisle mostly do when they share a type too.
    It comes first, then the telling categories that it is a part of.
    """
    if not (columns := [field for field in fields if field.kind == "categories" and field.is_proven]):
        return []
    pairs = PairSample.of(behaviour, counts)
    alike, chance = np.split(pairs.matches(columns) > 0, [pairs.n_alike], axis=1)
    shares, by_chance = alike.mean(axis=1), (chance.sum(axis=1) + 1) / (chance.shape[1] + 1)
    information = shares * np.log(np.maximum(shares / by_chance, 1))
    is_strong = (information > information.max(initial=0) / 2) & (shares - by_chance > _TELLING)
    sampled = np.unique(pairs.second)
    firsts = [column.tokens[0].take(sampled).head(1) for column in columns]
    is_within = np.array([[_nesting(fine, coarse) > _NESTED for coarse in firsts] for fine in firsts], bool)
    is_within = is_within.reshape(len(columns), len(columns)) | np.eye(len(columns), dtype=bool)
    is_candidate = (is_within & is_strong).any(axis=1)

    def own_lift(column: int) -> float:
        crossing = is_candidate & ~is_within[column]
        found, expected = (each[column] & ~each[crossing].any(axis=0) for each in (alike, chance))
        return float(found.sum() / (expected.sum() + chance.shape[1] / pairs.n_alike))

    if not is_candidate.any():
        return []
    best = max(np.flatnonzero(is_candidate).tolist(), key=own_lift)
    return [columns[at] for at in dict.fromkeys([best, *np.flatnonzero(is_within[best] & is_strong).tolist()])]


def _nesting(fine: Rows, coarse: Rows) -> float:
    """Return the share of the pairs of items in one fine category that are in one coarse category too."""
    both = np.flatnonzero(fine.sizes * coarse.sizes)
    small, large = fine.take(both).indices, coarse.take(both).indices
    within, in_all = (np.unique(keys, return_counts=True)[1] for keys in (pack(small, large), small))
    return float(within @ (within - 1)) / max(float(in_all @ (in_all - 1)), 1)
