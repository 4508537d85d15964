"""A record with nodes removed, or with new ones that have no links yet. Its vocabularies are left to the caller."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from thali.links.record.evidence import Communities, Evidence, PairFactors, Traits
from thali.links.record.graph import Graph
from thali.links.record.latent import Attributes, LatentFeatures
from thali.links.record.model import LinkRecord
from thali.links.record.pair_table import PairTable
from thali.links.record.scorers import LatentScorer, RelationalScorer, Scorer
from thali.numerics.arrays import Array, starts_of
from thali.numerics.keys import pack, unpack
from thali.numerics.rows import Rows
from thali.selection.variety import Variety


@dataclass(frozen=True, eq=False)
class Renumbering:
    """A change of node numbers that keeps their order, so that sorted rows stay sorted."""

    old: Array  # each node's former number, or -1 if it is new
    new: Array  # each former node's number, or -1 if it is removed
    n_sources: int | None

    @classmethod
    def removing(cls, graph: Graph, nodes: Array) -> Self:
        kept = np.ones(graph.n_nodes, bool)
        kept[nodes] = False
        n_sources = None if graph.n_sources is None else int(kept[: graph.n_sources].sum())
        return cls(np.flatnonzero(kept), np.where(kept, kept.cumsum() - 1, -1).astype(np.int32), n_sources)

    @classmethod
    def adding(cls, graph: Graph, n_sources: int, n_targets: int) -> Self:
        """Add nodes at the end of each side. With one side, they all come last."""
        places = np.repeat([graph.n_sources or graph.n_nodes, graph.n_nodes], [n_sources, n_targets])
        old = np.insert(np.arange(graph.n_nodes), places, -1)
        return cls(old, np.flatnonzero(old >= 0).astype(np.int32), graph.n_sources and graph.n_sources + n_sources)

    def of_nodes(self, table: Array, axis: int = 0) -> Array:
        """Renumber an array's rows. A new node's is zeros."""
        taken = np.asarray(table).take(self.old, axis)
        np.moveaxis(taken, axis, 0)[self.old < 0] = 0
        return taken

    def owners(self, rows: Rows) -> Rows:
        """Renumber the rows that nodes own."""
        if self.new.min() < 0:
            return rows.take(self.old)
        return replace(rows, starts=starts_of(self.of_nodes(rows.sizes)))

    def members(self, rows: Rows) -> Rows:
        """Renumber the nodes that rows list."""
        if self.new.min() >= 0 and self.new[-1] == len(self.new) - 1:
            return rows
        rows = replace(rows, indices=self.new[rows.indices])
        return rows if self.new.min() >= 0 else rows.where(rows.indices >= 0)


def renumbered(record: LinkRecord, change: Renumbering) -> LinkRecord:
    graph, variety = record.graph, record.variety
    return replace(
        record,
        graph=Graph(change.members(change.owners(graph.neighbours)), graph.directed, change.n_sources),
        known=None if record.known is None else change.members(change.owners(record.known)),
        scorer=_scorer(record.scorer, graph, change),
        variety=Variety(change.of_nodes(variety.vectors), change.owners(variety.categories)),
    )


def _scorer(scorer: Scorer, graph: Graph, change: Renumbering) -> Scorer:
    if isinstance(scorer, LatentScorer):
        return LatentScorer(_latent(scorer.latent, change))
    if isinstance(scorer, RelationalScorer):
        any_link = replace(scorer.any_link, evidence=_evidence(scorer.any_link.evidence, graph, change))
        return RelationalScorer(any_link, _latent(scorer.kinds, change), scorer.again, change.members(scorer.usual))
    return replace(scorer, evidence=_evidence(scorer.evidence, graph, change))


def _latent(latent: LatentFeatures, change: Renumbering) -> LatentFeatures:
    attributes = Attributes(change.of_nodes(latent.attributes.nodes), _pairs(latent.attributes.pairs, change))
    return replace(latent, features=change.of_nodes(latent.features, axis=1), attributes=attributes)


def _evidence(evidence: Evidence, graph: Graph, change: Renumbering) -> Evidence:
    communities, traits, timeline = evidence.communities, evidence.traits, evidence.timeline
    labels, shares = change.of_nodes(communities.labels), change.of_nodes(communities.shares)
    if traits is not None:
        leaders, attracted = change.members(traits.leaders), change.members(traits.attracted)
        traits = Traits(
            _factors(traits.factors, change), change.owners(traits.groups), traits.sizes, leaders, attracted
        )
    if timeline is not None:
        links = timeline.links
        if change.new.min() < 0:
            links = links[(change.new[graph.neighbours.owners()] >= 0) & (change.new[graph.neighbours.indices] >= 0)]
        activity, nodes = change.of_nodes(timeline.activity), change.of_nodes(timeline.nodes)
        timeline = replace(timeline, activity=activity, nodes=nodes, links=links)
    popular = np.append(change.members(Rows.one(evidence.popular)).indices, np.flatnonzero(change.old < 0))
    return Evidence(
        Communities(labels, shares, communities.volumes, change.members(communities.leaders)),
        popular.astype(np.int32),
        evidence.factors and _factors(evidence.factors, change),
        traits,
        evidence.pairs and _pairs(evidence.pairs, change),
        timeline,
    )


def _factors(factors: PairFactors, change: Renumbering) -> PairFactors:
    receivers = None if factors.receivers is None else change.of_nodes(factors.receivers)
    return PairFactors(change.of_nodes(factors.senders), receivers, factors.signs)


def _pairs(table: PairTable, change: Renumbering) -> PairTable:
    sources, targets = (change.new[ends] for ends in unpack(table.keys))
    kept = (sources >= 0) & (targets >= 0)
    return PairTable(len(change.old), pack(sources[kept], targets[kept]), table.values[kept])
