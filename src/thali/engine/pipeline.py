"""From requests to lists."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

import numpy as np

from thali.engine.candidates import Candidates, Requests, Wanted
from thali.engine.family import Family, feature_names, feature_values, retrieve
from thali.engine.ranker import Ranker
from thali.numerics.arrays import Array, expect
from thali.numerics.rows import Rows
from thali.numerics.threads import blocks
from thali.selection.lists import pick_shortlisted
from thali.selection.options import ListOptions
from thali.selection.variety import Variety

BLOCK = 100  # requests that share the kernels' scratch buffers
_USUAL_DEPTH = 70  # deeper lists get smaller blocks

Kind = TypeVar("Kind", bound=Family[Any])


@dataclass(frozen=True, eq=False)
class Engine(Generic[Requests]):
    """Feature families, some of which are candidate sources too, and the ranker that was trained on them."""

    families: tuple[Family[Requests], ...]
    ranker: Ranker

    @cached_property
    def names(self) -> tuple[str, ...]:
        return feature_names(self.families)

    def family(self, kind: type[Kind]) -> Kind | None:
        return next((family for family in self.families if isinstance(family, kind)), None)

    def log_odds(self, candidates: Candidates[Requests], head: int = 0) -> Array:
        log_odds = self.ranker.log_odds(feature_values(self.families, candidates), self.names, head)
        for family in self.families:
            log_odds = family.adjusted(candidates, log_odds)
        return log_odds

    def log_chances(self, candidates: Candidates[Requests], head: int = 0) -> Rows:
        """Return the candidates, with the logarithms of their probabilities."""
        rows = candidates.rows
        return Rows(rows.starts, rows.indices, -np.logaddexp(np.float32(0), -self.log_odds(candidates, head)))

    def scored(self, requests: Requests, wanted: Wanted) -> Rows:
        """Retrieve and score candidates for any number of requests, a block at a time."""
        parts = []
        for block in blocks(len(requests), max(BLOCK * _USUAL_DEPTH // max(wanted.depth, _USUAL_DEPTH), 1)):
            some = np.arange(block.start, block.stop)
            barred = None if wanted.barred is None else wanted.barred.take(some)
            parts.append(self.log_chances(retrieve(self.families, requests.take(some), replace(wanted, barred=barred))))
        return Rows.stacked(parts) if parts else Rows.empty(0, np.float32)

    def lists(self, requests: Requests, options: ListOptions, variety: Variety) -> Rows:
        """Return each request's list under the rules and the diversity dial, with log probabilities."""

        def scored(some: Array, allowed: Array | None, depth: int) -> Rows:
            barred = None if options.barred is None else options.barred.take(some)
            return self.scored(requests.take(some), Wanted(depth, allowed, barred))

        return pick_shortlisted(scored, len(requests), replace(options, barred=None), variety)

    def updated(self, change: Any) -> Self:
        return type(self)(tuple(family.updated(change) for family in self.families), self.ranker)

    def without(self, change: Any) -> Self:
        return type(self)(tuple(family.without(change) for family in self.families), self.ranker)

    def check(self, n_items: int, heads: int = 1) -> None:
        for family in self.families:
            family.check(n_items)
        self.ranker.check(heads)
        expect({*self.ranker.features, *self.ranker.prior} <= set(self.names), "the ranker's features")
