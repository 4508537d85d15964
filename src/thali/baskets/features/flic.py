"""FLIC's probability that an item completes the cart."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from thali.baskets.features.requests import Carts
from thali.engine.candidates import Candidates, Wanted
from thali.engine.family import Family
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.selection.top import top_n

_LEAST_LOG = -25


@dataclass(frozen=True, eq=False)
class FlicScores(Family[Carts]):
    name: ClassVar[str] = "FLIC"

    @property
    def columns(self) -> tuple[str, ...]:
        return ("log probability", "log probability over size", "cart size")

    def values(self, candidates: Candidates[Carts]) -> Array:
        carts = candidates.requests
        logs = np.maximum(carts.flic[candidates.rows.owners(), candidates.items], _LEAST_LOG)
        smallness = candidates.repeated(carts.smallness)
        return np.column_stack([logs, logs * smallness, 1 / smallness])

    def retrieve(self, candidates: Candidates[Carts], wanted: Wanted) -> Candidates[Carts]:
        best = top_n(candidates.requests.flic, wanted.depth)
        return candidates.adding(Rows(best.starts, best.indices, np.exp(np.maximum(best.data, _LEAST_LOG))))
