"""How many links a pair's ends have. As a source, the best linked nodes fill up short rows of candidates."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from thali.engine.candidates import Wanted
from thali.links.features.base import LinkFamily, NodePairs, Partners, best_of_all
from thali.links.record.graph import BOTH, IN, OUT
from thali.numerics.arrays import Array

_LEAST = 200  # candidates for each node
_ALL = 1500  # with no more allowed nodes than this, every one is a candidate


@dataclass(frozen=True, eq=False)
class Degrees(LinkFamily):
    """It comes last among the sources, since it adds only what they left lacking."""

    directed: bool

    name: ClassVar[str] = "degrees"

    @property
    def _ways(self) -> dict[str, int]:
        return {"neighbours": BOTH} | ({"links out": OUT, "links in": IN} if self.directed else {})

    @property
    def columns(self) -> tuple[str, ...]:
        return (*(f"{end}'s {count}" for end in ("source", "target") for count in self._ways), "product")

    def values(self, candidates: Partners) -> Array:
        graph, (sources, targets, _) = candidates.requests.graph, NodePairs.of(candidates)
        columns = [graph.degrees(nodes, way) for nodes in (sources, targets) for way in self._ways.values()]
        product = columns[int(self.directed)] * columns[-1]  # links out times links in
        return np.stack([*columns, product], axis=1, dtype=np.float32)

    def retrieve(self, candidates: Partners, wanted: Wanted) -> Partners:
        assert wanted.allowed is not None
        lacking = max(_LEAST, wanted.depth) - candidates.rows.sizes
        counts = np.where(lacking > 0, np.maximum(lacking, wanted.depth), 0)
        if np.count_nonzero(wanted.allowed) <= _ALL:
            counts[:] = _ALL
        return candidates.adding(best_of_all(candidates.requests.graph.by_degree, counts, wanted))
