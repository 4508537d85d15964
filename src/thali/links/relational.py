"""Several relations on a sparse graph: paths say whether a pair is linked, and latent features say how.

A few dozen binary features cannot single out one node's partners among thousands, but they can tell its kind.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from thali.links.graph import IN, OUT, Graph
from thali.links.latent.cells import Cells
from thali.links.latent.record import LatentFeatures
from thali.links.latent.variational import Plan, fit_latent
from thali.links.neighbourhood.communities import heaviest
from thali.links.neighbourhood.learning import HIDDEN_SHARE
from thali.links.neighbourhood.scorer import NeighbourhoodScorer
from thali.links.scorer import Scorer, Search
from thali.model.run import Run
from thali.numerics.arrays import Array, expect
from thali.numerics.keys import pack, unpack
from thali.numerics.rows import Rows
from thali.numerics.streams import generator

_OTHER_RELATIONS = 4  # drawn for each link, as the relations that it is not
_USUAL = 100
_LEAST_REPEATS = 0.05


@dataclass(frozen=True, eq=False)
class RelationalScorer(Scorer):
    """A score is the log-odds of any link plus the log of the chance of this relation, given a link."""

    any_link: NeighbourhoodScorer
    kinds: LatentFeatures
    again: float  # stands for the first term where the pair already has a link
    usual: Rows  # the commonest targets of each relation, then its commonest sources

    @classmethod
    def fit(cls, any_link: NeighbourhoodScorer, graph: Graph, cells: Cells, run: Run) -> Self:
        repeats = max(cells.n_links / graph.n_links - 1, _LEAST_REPEATS)
        ends = np.concatenate([cells.targets, cells.sources])
        rows = np.concatenate([cells.relations, cells.relations + cells.n_relations * (not cells.symmetric)])
        keys, counts = np.unique(pack(rows, ends), return_counts=True)
        usual = heaviest(*unpack(keys), counts, 2 * cells.n_relations, _USUAL)
        kinds = fit_latent(_among_linked(cells, generator(run.seed)), run, Plan())
        return cls(any_link, kinds, float(np.log(HIDDEN_SHARE * repeats)), usual)

    def score(self, graph: Graph, sources: Array, targets: Array, relations: Array) -> Array:
        return self._joined(graph, self.any_link.score(graph, sources, targets, relations), sources, targets, relations)

    def shortlists(self, graph: Graph, search: Search) -> Rows:
        row = search.relation + len(self.usual) // 2 * (search.way == IN)
        found = self.any_link.shortlists(graph, search, self.usual[row])
        ends = search.nodes[found.owners()], found.indices
        sources, targets = ends if search.way == OUT else ends[::-1]
        relations = np.full(len(sources), search.relation)
        return replace(found, values=self._joined(graph, found.data, sources, targets, relations))

    def _joined(self, graph: Graph, any_link: Array, sources: Array, targets: Array, relations: Array) -> Array:
        any_link = np.where(graph.has_links(sources, targets), np.float32(self.again), any_link)
        return any_link - np.logaddexp(0, -self.kinds.score(sources, targets, relations))

    def memberships(self) -> Rows:
        return self.any_link.memberships()

    def feature_support(self, graph: Graph, source: int, target: int, relation: int) -> tuple[Array, Array]:
        return self.any_link.feature_support(graph, source, target, relation)

    def check(self, graph: Graph, n_relations: int) -> None:
        self.any_link.check(graph, n_relations)
        self.kinds.check(graph.n_nodes, n_relations)
        expect(np.isfinite(self.again), "the odds of a further relation")
        self.usual.check("the relations' usual nodes", 2 * n_relations, graph.n_nodes)


def _among_linked(cells: Cells, rng: np.random.Generator) -> Cells:
    """Return the links and, as non-links, some other relations of the same pairs."""
    count = cells.n_relations
    pairs = (cells.sources.astype(np.int64) * cells.n_nodes + cells.targets) * count
    shifts = rng.integers(count - 1, size=len(pairs)) + np.arange(min(_OTHER_RELATIONS, count - 1))[:, None]
    links = pairs + cells.relations
    keys = np.union1d(links, pairs + (cells.relations + 1 + shifts % (count - 1)) % count)
    sources, targets = (ends.astype(np.int32) for ends in np.divmod(keys // count, cells.n_nodes))
    relations = (keys % count).astype(np.int32)
    return replace(cells, sources=sources, targets=targets, relations=relations, linked=np.isin(keys, links))
