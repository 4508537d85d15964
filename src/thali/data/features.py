"""Side tables as sparse columns of numbers."""

from dataclasses import dataclass

import numpy as np

from thali.data.ids import Vocabulary
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows


@dataclass(frozen=True, eq=False)
class Features:
    """One row for each id of a side table. Numbers are standardised, a missing one is absent, and a category or
    tag is a column of ones."""

    ids: Vocabulary
    rows: Rows  # positions in `columns`, with float32 values
    columns: tuple[str, ...]  # such as "year" and "genre=Drama"
    is_category: Array  # bool, for each column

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
