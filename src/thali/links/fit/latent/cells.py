"""A graph's cells, each a pair in one relation that is known to be linked or not, and unbiased samples of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from thali.links.record.latent import Attributes
from thali.numerics.arrays import Array, joined, starts_of
from thali.numerics.keys import find
from thali.numerics.rows import Rows

_NON_LINKS_PER_LINK = 4


class Batch(NamedTuple):
    """Some cells, each standing for `counts` cells of the graph."""

    sources: Array  # int32, like targets and relations
    targets: Array
    relations: Array
    signs: Array  # +1 for a link, -1 for a non-link; float32
    counts: Array  # float32

    def take(self, cells: Array | slice) -> "Batch":
        return Batch(*(column[cells] for column in self))

    def by_relation(self, n_relations: int) -> list["Batch"]:
        starts = starts_of(np.bincount(self.relations, minlength=n_relations))
        ordered = self.take(np.argsort(self.relations, kind="stable"))
        return [ordered.take(slice(*ends)) for ends in pairwise(starts)]


class Visits(NamedTuple):
    """The cells at each of some nodes: those of `nodes[n]` are `cells.take(slice(starts[n], starts[n + 1]))`."""

    nodes: Array  # int32
    starts: Array
    cells: Batch


@dataclass(frozen=True, eq=False)
class Cells:
    """Known links and non-links, without loops. An undirected graph lists each link once."""

    n_nodes: int
    n_relations: int
    sources: Array  # int32, like targets and relations
    targets: Array
    relations: Array
    linked: Array | None  # None: the cells are the links, and every other cell is a non-link
    symmetric: bool
    attributes: Attributes
    n_sources: int | None = None  # in a bipartite graph, the nodes before this one are the sources

    @property
    def n_links(self) -> int:
        return len(self.sources) if self.linked is None else int(self.linked.sum())

    @property
    def n_known(self) -> int:
        """The number of links and non-links, listed or not."""
        if self.linked is not None:
            return len(self.sources)
        if self.n_sources is not None:
            return self.n_relations * self.n_sources * (self.n_nodes - self.n_sources)
        return self.n_relations * self.n_nodes * (self.n_nodes - 1) // (2 if self.symmetric else 1)

    def undirected(self) -> Self:
        """Return the graph with direction ignored. Known cells all stay, so a pair known both ways counts twice."""
        cells = replace(self, symmetric=True, attributes=self.attributes.mirrored())
        if self.linked is not None:
            return cells
        once = np.unique(cells._keys(self.sources, self.targets, self.relations), return_index=True)[1]
        return replace(cells, sources=self.sources[once], targets=self.targets[once], relations=self.relations[once])

    def spelled_out(self) -> Self:
        """Return the same graph with every non-link listed. It is for small graphs."""
        if self.linked is not None:
            return self
        if self.n_sources is not None:
            sources, targets = np.indices((self.n_sources, self.n_nodes - self.n_sources)).reshape(2, -1)
            targets += self.n_sources
        else:
            pairs = ~np.eye(self.n_nodes, dtype=bool)
            sources, targets = np.nonzero(np.triu(pairs) if self.symmetric else pairs)
        relations = np.repeat(np.arange(self.n_relations, dtype=np.int32), len(sources))
        sources, targets = np.tile(np.array([sources, targets], np.int32), self.n_relations)
        linked = self._are_listed(sources, targets, relations)
        return replace(self, sources=sources, targets=targets, relations=relations, linked=linked)

    def listing(self, batch: Batch) -> Self:
        """Return the graph in which only a batch's cells are known."""
        sources, targets, relations, signs, _ = batch
        return replace(self, sources=sources, targets=targets, relations=relations, linked=signs > 0)

    def sample(self, most: int, rng: np.random.Generator) -> Batch:
        """Return the listed cells and some unlisted non-links: a random part of them if there are over `most`."""
        n_listed = len(self.sources)
        n_taken = min(n_listed, most if self.linked is not None else most // (1 + _NON_LINKS_PER_LINK))
        batch = self._listed(
            np.arange(n_listed) if n_taken == n_listed else np.sort(rng.choice(n_listed, n_taken, replace=False))
        )
        batch.counts[:] = n_listed / n_taken
        if self.linked is not None:
            return batch
        n_drawn = min(most - n_taken, 5 * _NON_LINKS_PER_LINK * n_taken)
        sources = rng.integers(self.n_sources or self.n_nodes, size=n_drawn, dtype=np.int32)
        counts = np.full(n_drawn, self.n_known / n_drawn, np.float32)
        return joined([batch, self._non_links(sources, self._partners(sources, rng), counts, rng)[0]])

    def visit(self, nodes: Array, rng: np.random.Generator) -> Visits:
        """Return the listed cells at each node, and a fresh sample of its unlisted non-links."""
        at = self._at_nodes.take(nodes)
        listed = self._listed(at.indices)
        if self.linked is not None:
            return Visits(nodes, at.starts, listed)
        n_drawn = self._n_drawn(at.sizes)
        owners = np.repeat(np.arange(len(nodes)), n_drawn)
        own = nodes[owners]
        if self.n_sources is not None:
            outgoing = own < self.n_sources
            n_cells = np.where(outgoing, self.n_nodes - self.n_sources, self.n_sources)
        else:
            outgoing = rng.random(len(own)) < 0.5
            n_cells = np.full(len(own), (self.n_nodes - 1) * (1 if self.symmetric else 2))
        others = self._partners(own, rng)
        counts = (n_cells / n_drawn[owners] * self.n_relations).astype(np.float32)
        drawn, kept = self._non_links(np.where(outgoing, own, others), np.where(outgoing, others, own), counts, rng)
        owners = np.concatenate([at.owners(), owners[kept]])
        starts = starts_of(np.bincount(owners, minlength=len(nodes)))
        return Visits(nodes, starts, joined([listed, drawn]).take(np.argsort(owners, kind="stable")))

    def visit_sizes(self) -> Array:
        """Return about how many cells a visit to each node brings."""
        sizes = self._at_nodes.sizes
        return sizes if self.linked is not None else sizes + self._n_drawn(sizes)

    def _n_drawn(self, degrees: Array) -> Array:
        return _NON_LINKS_PER_LINK * (degrees + 2 * self.n_links // self.n_nodes + 1)

    def _listed(self, cells: Array) -> Batch:
        ones = np.ones(len(cells), np.float32)
        signs = ones.copy() if self.linked is None else np.where(self.linked[cells], ones, -ones)
        return Batch(self.sources[cells], self.targets[cells], self.relations[cells], signs, ones)

    def _partners(self, nodes: Array, rng: np.random.Generator) -> Array:
        """Draw for each node, uniformly, another that it could link to."""
        if self.n_sources is None:
            others = rng.integers(self.n_nodes - 1, size=len(nodes), dtype=np.int32)
            return others + (others >= nodes)
        left = nodes < self.n_sources
        return rng.integers(left * self.n_sources, np.where(left, self.n_nodes, self.n_sources), dtype=np.int32)

    def _non_links(
        self, sources: Array, targets: Array, counts: Array, rng: np.random.Generator
    ) -> tuple[Batch, Array]:
        """Give each pair a random relation. Return the cells that are not links, and their mask."""
        relations = rng.integers(self.n_relations, size=len(sources), dtype=np.int32)
        kept = ~self._are_listed(sources, targets, relations)
        return Batch(sources, targets, relations, np.full(len(sources), -1, np.float32), counts).take(kept), kept

    def _keys(self, sources: Array, targets: Array, relations: Array) -> Array:
        if self.symmetric:
            sources, targets = np.minimum(sources, targets), np.maximum(sources, targets)
        return (sources.astype(np.int64) * self.n_nodes + targets) * self.n_relations + relations

    def _are_listed(self, sources: Array, targets: Array, relations: Array) -> Array:
        keys = self._keys(sources, targets, relations)
        order = np.argsort(keys)  # a search in order stays in the cache
        found = np.empty(len(keys), bool)
        found[order] = find(self._listed_keys, keys[order]) >= 0
        return found

    @cached_property
    def _listed_keys(self) -> Array:
        return np.sort(self._keys(self.sources, self.targets, self.relations))

    @cached_property
    def _at_nodes(self) -> Rows:
        cells = np.arange(len(self.sources), dtype=np.int32)
        return Rows.from_pairs(np.concatenate([self.sources, self.targets]), np.tile(cells, 2), self.n_nodes)
