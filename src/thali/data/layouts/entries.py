"""Baskets as a layout gives them, before they are grouped into sets."""

from dataclasses import dataclass

import polars as pl

from thali.data.ids import Vocabulary
from thali.errors import Tally, warn
from thali.numerics.arrays import Array


@dataclass(frozen=True)
class Entries:
    """(basket, item) positions in any order, with repeats. `ids` has a value for each basket, `time` for each entry."""

    source: str
    facts: dict[str, str]
    basket: Array
    item: Array
    items: Vocabulary
    ids: pl.Series | None = None
    time: pl.Series | None = None


def note_empty(source: str, count: int) -> None:
    if count:
        warn(Tally(f"{source}: left out", count, "empty basket"))
