"""Which families complete a cart, and what they are worth before the ranker has learned anything."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from thali.baskets.features.cooccurrence import CartCooccurrence
from thali.baskets.features.flic import FlicScores
from thali.baskets.features.popularity import CartPopularity
from thali.baskets.features.requests import Carts
from thali.baskets.record.sets import Distribution
from thali.engine.candidates import Candidates, Wanted
from thali.engine.family import Family, retrieve
from thali.features.content import Content
from thali.features.relations.pair_counts import ItemSums
from thali.numerics.rows import Rows

_DEPTH = 20

# Fitted on validation periods of six shops together.
PRIOR = {
    "FLIC: log probability": 0.38,
    "FLIC: log probability over size": -0.21,
    "popularity: log share": -0.2,
    "popularity: log share over size": 0.3,
    "popularity: leaning over size": -1.06,
    "popularity: leanings agree": 0.19,
    "co-occurrence: log share": 0.15,
    "co-occurrence: log share over size": 0.15,
    "co-occurrence: log plain share": 0.34,
    "co-occurrence: log plain share over size": -0.18,
    "co-occurrence: log cosine": 0.62,
    "co-occurrence: log confidence": 0.37,
    "co-occurrence: log most baskets": -0.22,
}


@dataclass(frozen=True, eq=False)
class Retrieval:
    """The first stage of completion, and the families that the ranker reads."""

    flic: Distribution
    neighbours: Rows
    sums: ItemSums
    content: Content | None

    @cached_property
    def counts(self) -> CartCooccurrence:
        return CartCooccurrence(self.neighbours, self.sums)

    @cached_property
    def popularity(self) -> CartPopularity:
        return CartPopularity(self.sums)

    @cached_property
    def families(self) -> tuple[Family[Any], ...]:
        return (FlicScores(), self.counts, self.popularity, *([] if self.content is None else [self.content]))

    def candidates(self, carts: Rows) -> Candidates[Carts]:
        """Retrieve whatever the list options are, so that they change no probability."""
        logs = self.flic.gains(carts)
        logs[carts.owners(), carts.indices] = -np.inf
        logs -= logs.max(axis=1, keepdims=True, initial=np.finfo(np.float32).min)  # a cart may hold every item
        chances = np.exp(logs)
        totals = np.maximum(chances.sum(axis=1), 1)
        logs -= np.log(totals)[:, None]
        self.counts.smooth(carts, chances, totals)
        return retrieve(self.families, Carts(carts, logs, chances), Wanted(_DEPTH))
