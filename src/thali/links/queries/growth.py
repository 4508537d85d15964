"""Taking links into a record, or nodes out of it, with no refit. Only the nodes that they touch are described anew."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thali.links.features.base import heaviest
from thali.links.record.change import GraphChange, Renumbering
from thali.links.record.contacts import ContactLog
from thali.links.record.graph import BOTH, IN, NON_LINK, OUT, RELATION, Graph
from thali.links.record.latent import LatentFeatures
from thali.links.record.model import LinkRecord
from thali.links.record.scorers import EngineScorer, LatentScorer, RelationalScorer, Scorer
from thali.links.record.timeline import Timeline
from thali.numerics.arrays import Array
from thali.numerics.keys import pack, run_starts, unpack
from thali.numerics.rows import Rows
from thali.selection.variety import Variety

_PEERS = 10  # the nodes whose latent features a new one borrows
_MOST_VISITED = 256  # of a node's links, and of each partner's, in the search for them


class NewCells(NamedTuple):
    """Links and known non-links, on the nodes' new numbers. They may repeat each other, or what the record holds."""

    sources: Array
    targets: Array
    relations: Array
    is_link: Array
    log: ContactLog | None = None


def with_cells(record: LinkRecord, numbering: Renumbering, cells: NewCells) -> LinkRecord:
    """Add the nodes that are new in `numbering`, and the cells. The vocabularies are left to the caller."""
    before = numbering.graph(record.graph)
    is_new = cells.is_link & ~before.has_links(cells.sources, cells.targets)
    added = before.with_only(cells.sources[is_new], cells.targets[is_new])
    graph, inserted = _merged(before, added)
    touched = np.flatnonzero(added.neighbours.sizes)
    contacts = None if record.timeline is None else _dated(added, cells.log, record.timeline)
    change = GraphChange(numbering, graph, touched, touched[before.degrees(touched) == 0], inserted, contacts)
    known = None if record.known is None else numbering.both_ends(record.known)
    if known is not None or not cells.is_link.all():
        known = _known(before.neighbours if known is None else known, graph, cells)
    return _changed(record, change, known, removing=False)


def with_newcomer(record: LinkRecord, neighbours: Array, way: int, relation: int) -> tuple[LinkRecord, int, Array]:
    """Add one node, whose links go this way. Return the record, that node, and the others' numbers in it."""
    numbering = Renumbering.adding(record.graph, int(way == OUT), int(way == IN))
    node, others = int(np.argmin(numbering.old)), numbering.new[np.unique(neighbours)]
    own = np.full(len(others), node, np.int32)
    sources, targets = (own, others) if way == OUT else (others, own)
    cells = NewCells(sources, targets, np.full(len(own), relation), own >= 0)
    return with_cells(record, numbering, cells), node, numbering.new


def with_fewer(record: LinkRecord, numbering: Renumbering) -> LinkRecord:
    """Remove the nodes that `numbering` drops. The vocabularies are left to the caller."""
    graph = numbering.graph(record.graph)
    touched = np.flatnonzero(graph.neighbours.sizes < record.graph.degrees(numbering.old))
    change = GraphChange(numbering, graph, touched, touched[graph.degrees(touched) == 0])
    return _changed(record, change, None if record.known is None else numbering.both_ends(record.known), removing=True)


def _changed(record: LinkRecord, change: GraphChange, known: Rows | None, *, removing: bool) -> LinkRecord:
    numbering, unplaced = change.numbering, change.unplaced
    peers = _peers(change.graph, change.graph.neighbours if known is None else known, unplaced)

    def ranked(scorer: EngineScorer) -> EngineScorer:
        return EngineScorer(scorer.engine.without(change) if removing else scorer.engine.updated(change))

    def placed(latent: LatentFeatures) -> LatentFeatures:
        features, own = numbering.of_nodes(latent.features, axis=1), latent.attributes
        for draw in features:
            draw[unplaced] = _means(peers, draw, draw.mean(axis=0))
        attributes = replace(own, nodes=numbering.of_nodes(own.nodes), pairs=numbering.pairs(own.pairs))
        return replace(latent, features=features, attributes=attributes)

    scorer: Scorer
    match record.scorer:
        case LatentScorer(latent):
            scorer = LatentScorer(placed(latent))
        case RelationalScorer(any_link, kinds, again, usual):
            scorer = RelationalScorer(ranked(any_link), placed(kinds), again, numbering.members(usual))
        case other:
            scorer = ranked(other)
    variety = _variety(record.variety, change, peers)
    return replace(record, graph=change.graph, known=known, scorer=scorer, variety=variety)


def _variety(variety: Variety, change: GraphChange, peers: Rows) -> Variety:
    """Point each unplaced node's vector where its peers' do, at the length that its categories leave it."""
    vectors, categories = change.numbering.of_nodes(variety.vectors), change.numbering.owners(variety.categories)
    alike, own = _means(peers, vectors, 0), categories.take(change.unplaced)
    lengths = np.sqrt(np.maximum(1 - np.bincount(own.owners(), own.data**2, len(own)), 0))
    vectors[change.unplaced] = alike * (lengths / np.maximum(np.linalg.norm(alike, axis=1), 1e-12))[:, None]
    return Variety(vectors, categories)


def _merged(graph: Graph, more: Graph) -> tuple[Graph, Array]:
    """Return the graph with these links too, and the old entries before which its new ones were inserted."""
    added = more.neighbours
    owners = added.owners()
    places, is_new = graph.entries(owners, added.indices), graph.ways(owners, added.indices) == 0
    starts, neighbours, ways = graph.adjacency
    ways = np.array(ways)
    ways[places[~is_new]] |= added.data[~is_new]
    places, added = places[is_new], added.where(is_new)
    rows = Rows(
        starts + added.starts, np.insert(neighbours, places, added.indices), np.insert(ways, places, added.data)
    )
    return replace(graph, neighbours=rows), places


def _known(old: Rows, graph: Graph, cells: NewCells) -> Rows:
    """Return the known cells with the new ones. A link replaces a non-link."""
    ends = np.concatenate([cells.sources, cells.targets]), np.concatenate([cells.targets, cells.sources])
    kinds = RELATION * cells.relations + NON_LINK * ~cells.is_link
    codes = np.concatenate([kinds + way for way in ((BOTH, BOTH) if graph.symmetric else (OUT, IN))])
    touched = np.unique(ends[0])
    own = old.take(touched)
    entries = np.hstack([[touched[own.owners()], own.indices, own.data], [*ends, codes]]).astype(np.int32)
    entries = entries[:, np.lexsort((entries[2], entries[2] & ~NON_LINK, entries[1], entries[0]))]
    is_first = run_starts(pack(entries[0], entries[1])) | run_starts(entries[2] & ~NON_LINK)
    owners, others, codes = entries[:, is_first]
    changed = Rows(np.append(np.searchsorted(owners, touched), len(owners)), others, codes)
    order = np.arange(graph.n_nodes)
    order[touched] = graph.n_nodes + np.arange(len(touched))
    return Rows.stacked([replace(old, values=old.data.astype(np.int32)), changed]).take(order)


def _dated(added: Graph, log: ContactLog | None, timeline: Timeline) -> ContactLog:
    """Return the log, with a contact at the model's present for each new link that it lacks."""
    sources, targets = added.links()
    undated = ContactLog(sources, targets, np.full(len(sources), timeline.now), timeline.contacts.has_dates)
    if log is None:
        return undated
    return log.followed_by(undated.where(~added.with_only(log.sources, log.targets).has_links(sources, targets)))


def _peers(graph: Graph, known: Rows, nodes: Array) -> Rows:
    """Return, with weights, the other nodes whose links most match each node's in partner, relation and way."""
    own = known.take(nodes)
    own = own.where(own.data & NON_LINK == 0).head(_MOST_VISITED)
    back = known.take(own.indices).head(_MOST_VISITED)
    link = back.owners()
    ways = own.data[link] & BOTH
    is_alike = (back.data == own.data[link] - ways + np.array([0, IN, OUT, BOTH])[ways]) & ~np.isin(back.indices, nodes)
    keys, shared = np.unique(pack(own.owners()[link], back.indices)[is_alike], return_counts=True)
    owners, peers = unpack(keys)
    weights = (shared**2 / np.maximum(graph.degrees(peers), 1)).astype(np.float32)
    best = heaviest(owners, np.arange(len(keys)), weights, len(nodes), _PEERS)
    return Rows(best.starts, peers[best.indices], weights[best.indices])


def _means(rows: Rows, table: Array, default: Array | int) -> Array:
    """Return the weighted mean of the table's rows that each row lists."""
    sums, totals = np.zeros((len(rows), table.shape[1])), np.bincount(rows.owners(), rows.data, len(rows))[:, None]
    np.add.at(sums, rows.owners(), table[rows.indices] * rows.data[:, None])
    return np.where(totals > 0, np.minimum(sums / np.maximum(totals, 1e-12), 1), default)
