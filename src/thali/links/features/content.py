"""Content features: how like the nodes that one end is linked to the other end is, by their table and their names."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from thali.engine.candidates import Candidates, Wanted
from thali.features.content import ALL, CART, RECENT, Content, ContentRequests, Sources
from thali.features.item_content import ItemContent
from thali.links.features.base import LinkFamily, NodePairs, Partners, ends_of, offering
from thali.links.features.factors import PairFactors
from thali.links.record.change import GraphChange
from thali.links.record.graph import BOTH, IN, OUT, Graph
from thali.numerics.arrays import Array, expect, starts_of
from thali.numerics.keys import run_starts
from thali.numerics.rows import Rows

_PROFILE = 16  # of a node's neighbours, evenly spaced, that stand for them all
_SOURCES_PROFILE = 64  # likewise for a bipartite graph's sources, whose lists then need only one profile each
_COLD_BELOW = 3  # links
_LEAST_SIMILAR = 0.1


@dataclass(frozen=True, eq=False)
class Profiles:
    """The requests that the shared content family takes."""

    rows: Rows

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, chosen: Array) -> Self:
        return type(self)(self.rows.take(chosen))

    @property
    def sources(self) -> Sources:
        return Sources(self.rows)


@dataclass(frozen=True, eq=False)
class NodeContent(LinkFamily):
    """It describes one side of a bipartite graph, or all of another. Nodes that came after the fit have no content."""

    content: Content
    first: int  # the number of the first node described
    way: int  # of the links that lead to those nodes: OUT for targets, IN for sources, or BOTH

    name: ClassVar[str] = "content"

    @classmethod
    def fit(cls, items: ItemContent, way: int, graph: Graph, factors: PairFactors) -> Self:
        first = graph.n_sources or 0 if way == OUT else 0
        nodes = np.arange(first, first + len(items))
        directions = factors.side(IN)[nodes] + factors.side(OUT)[nodes] * graph.directed
        return cls(Content.of(items, directions, graph.degrees(nodes)), first, way)

    @property
    def columns(self) -> tuple[str, ...]:
        ends = {OUT: ["target"], IN: ["source"], BOTH: ["target", "source"]}[self.way]
        return tuple(f"{end}'s {column}" for end in ends for column in self.content.columns)

    def values(self, candidates: Partners) -> Array:
        graph, (sources, targets) = candidates.requests.graph, ends_of(candidates)
        if self.way != BOTH:
            return self._matches(graph, *((sources, targets) if self.way == OUT else (targets, sources)), self.way)
        forth, back = self._matches(graph, sources, targets, OUT), self._matches(graph, targets, sources, IN)
        if not graph.symmetric:
            return np.hstack([forth, back])
        backwards = NodePairs.of(candidates).sources != sources
        return np.where(backwards[:, None], np.hstack([back, forth]), np.hstack([forth, back]))

    def retrieve(self, candidates: Partners, wanted: Wanted) -> Partners:
        """Offer nodes that are like each one's partners and, to a cold node, the partners of the one most like it."""
        requests, count = candidates.requests, len(self.content.items)
        if self.way & requests.way:
            assert wanted.allowed is not None
            profiles = Candidates[ContentRequests].given(self._profiles(requests.graph, requests.nodes, requests.way))
            found = self.content.retrieve(profiles, Wanted(wanted.depth, wanted.allowed[self.first :][:count])).rows
            candidates = candidates.adding(wanted.eligible(replace(found, indices=found.indices + self.first)))
        places = self._places(requests.nodes)
        if len(cold := np.flatnonzero((places >= 0) & (requests.graph.degrees(requests.nodes) < _COLD_BELOW))):
            like = np.full(len(requests), -1)
            like[cold] = self.content.neighbours(places[cold])
            theirs = _spaced(requests.graph, np.where(like < 0, 0, like + self.first), requests.way, _SOURCES_PROFILE)
            candidates = offering(candidates, wanted, theirs.where(like[theirs.owners()] >= 0))
        return candidates

    def similar_to(self, graph: Graph, source: int, target: int, way: int) -> tuple[Array, Array]:
        """Return the nodes that the target resembles, of the source and its partners, with their similarities."""
        place, own = int(self._places(np.array(target))), self._profiles(graph, np.array([source]), way).rows.indices
        own = own[(own != place) & (place >= 0)]
        similarities = self.content.items.similarities(max(place, 0), own)
        return own[similarities > _LEAST_SIMILAR] + self.first, similarities[similarities > _LEAST_SIMILAR]

    def updated(self, change: GraphChange) -> Self:
        return replace(self, first=change.graph.n_sources or 0 if self.way == OUT else 0)

    def without(self, change: GraphChange) -> Self:
        content, numbers = self.content, change.numbering.new[self.first :][: len(self.content.items)]
        kept = np.flatnonzero(numbers >= 0)
        fields = (
            replace(each, terms=each.terms.take(kept), numbers=each.numbers[kept]) for each in content.items.fields
        )
        counts = change.graph.degrees(numbers[kept]).astype(np.float32)
        behaviour = content.behaviour[kept] * (counts > 0)[:, None]
        content = replace(content, items=ItemContent(tuple(fields)), behaviour=behaviour, counts=counts)
        return replace(self.updated(change), content=content)

    def check(self, n_items: int) -> None:
        count = len(self.content.items)
        expect(self.way in (OUT, IN, BOTH) and 0 <= self.first <= n_items - count, "the nodes' content")
        self.content.check(count)

    def _places(self, nodes: Array) -> Array:
        """Return each node's row of the content, or -1."""
        places = nodes - self.first
        return np.where((places >= 0) & (places < len(self.content.items)), places, -1).astype(np.int32)

    def _profiles(self, graph: Graph, nodes: Array, way: int) -> Profiles:
        """A node's profile is some of its partners and, if it is described too, itself in the place of a cart."""
        partners = _spaced(graph, nodes, way, _SOURCES_PROFILE if self.way == OUT else _PROFILE)
        rows = Rows(np.arange(len(nodes) + 1), nodes).beside(partners)
        weights, is_self = np.zeros((len(rows.indices), 4), np.float32), rows.places() == 0
        weights[is_self, CART] = weights[~is_self, ALL] = weights[~is_self, RECENT] = 1
        places = self._places(rows.indices)
        return Profiles(Rows(rows.starts, places, weights).where(places >= 0))

    def _matches(self, graph: Graph, owners: Array, others: Array, way: int) -> Array:
        """Compare each of `others` with its owner's profile. Neighbouring pairs with one owner share the work."""
        firsts, places = np.flatnonzero(run_starts(owners)), self._places(others)
        if not (places >= 0).any():
            return np.zeros((len(places), len(self.content.columns)), np.float32)
        rows = Rows(np.append(firsts, len(owners)), np.maximum(places, 0))
        values = self.content.values(Candidates.given(self._profiles(graph, owners[firsts], way), rows))
        values[places < 0] = 0
        return values


def _spaced(graph: Graph, nodes: Array, way: int, most: int) -> Rows:
    """Return those of at most so many evenly spaced neighbours of each node that are linked this way."""
    (starts, neighbours, ways), degrees = graph.adjacency, graph.degrees(nodes)
    sizes = np.minimum(degrees, most)
    places = np.arange(sizes.sum()) - starts_of(sizes)[:-1].repeat(sizes)
    entries = starts[nodes].repeat(sizes) + places * degrees.repeat(sizes) // sizes.repeat(sizes)
    return Rows(starts_of(sizes), neighbours[entries]).where(ways[entries] & way > 0)
