"""Taking new links into a record with no refit. Only the nodes at their ends are described anew."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thali.links.queries.renumbering import Renumbering, renumbered
from thali.links.record.evidence import (
    LEAST_SHARE,
    SLOTS,
    Communities,
    PairFactors,
    by_popularity,
    degree_scales,
    heaviest,
)
from thali.links.record.graph import BOTH, IN, NON_LINK, OUT, RELATION, Graph
from thali.links.record.latent import LatentFeatures
from thali.links.record.model import LinkRecord
from thali.links.record.scorers import LatentScorer, NeighbourhoodScorer, RelationalScorer
from thali.links.record.timeline import ContactLog, Timeline
from thali.numerics.arrays import Array, joined, single
from thali.numerics.keys import pack, run_starts, unpack
from thali.numerics.linear import row_sums
from thali.numerics.rows import Rows

_PEERS = 10  # the nodes whose latent features a new one borrows
_MOST_VISITED = 256  # of a node's links, and of each partner's, in the search for them


class NewCells(NamedTuple):
    """Links and known non-links on a record's node numbers. They may repeat each other, or what it holds."""

    sources: Array
    targets: Array
    relations: Array
    is_link: Array
    log: ContactLog | None = None  # a link with no contact in it is dated now


def with_cells(record: LinkRecord, cells: NewCells) -> LinkRecord:
    before, sources, targets = record.graph, cells.sources[cells.is_link], cells.targets[cells.is_link]
    graph, places = _merged(before, sources, targets)
    record = replace(record, graph=graph, known=_known(record, cells))
    touched = np.union1d(sources, targets)
    first_linked = touched[before.degrees(touched) == 0]

    def grown(scorer: NeighbourhoodScorer) -> NeighbourhoodScorer:
        evidence, timeline = scorer.evidence, scorer.evidence.timeline
        if timeline is not None:
            timeline = replace(timeline, links=np.insert(timeline.links, places, 0, axis=0))
            timeline = timeline.with_contacts(graph, _dated(sources, targets, cells.log, timeline, graph))
        changed = np.union1d(*(ends[~before.has_links(sources, targets)] for ends in (sources, targets)))
        return replace(
            scorer,
            evidence=replace(
                evidence,
                communities=_joined_communities(evidence.communities, graph, first_linked),
                factors=evidence.factors and _projected(evidence.factors, graph, changed, first_linked),
                timeline=timeline,
            ),
        )

    def placed(latent: LatentFeatures) -> LatentFeatures:
        features, peers = np.array(latent.features), _peers(record, first_linked)
        for draw in features:
            draw[first_linked] = _means(peers, draw, draw.mean(axis=0))
        return replace(latent, features=features)

    scorer = record.scorer
    if isinstance(scorer, LatentScorer):
        scorer = LatentScorer(placed(scorer.latent))
    elif isinstance(scorer, RelationalScorer):
        scorer = replace(scorer, any_link=grown(scorer.any_link), kinds=placed(scorer.kinds))
    else:
        scorer = grown(scorer)
    return replace(record, scorer=scorer)


def with_newcomer(record: LinkRecord, neighbours: Array, way: int, relation: int) -> tuple[LinkRecord, int, Array]:
    """Add one node, whose links go this way. Return the record, that node, and the others' numbers in it."""
    change = Renumbering.adding(record.graph, int(way == OUT), int(way == IN))
    node, others = int(np.argmin(change.old)), change.new[np.unique(neighbours)]
    own = np.full(len(others), node, np.int32)
    sources, targets = (own, others) if way == OUT else (others, own)
    cells = NewCells(sources, targets, np.full(len(own), relation), own >= 0)
    return with_cells(renumbered(record, change), cells), node, change.new


def as_candidates(record: LinkRecord) -> LinkRecord:
    """Bring up to date what only matters when new nodes are offered to others: popularity, and their likeness."""
    graph, scorer, vectors = record.graph, record.scorer, np.array(record.variety.vectors)
    blank = np.flatnonzero(~vectors.any(axis=1) & (record.variety.categories.sizes == 0))
    alike = _means(_peers(record, blank), vectors, 0)
    vectors[blank] = alike / np.maximum(np.linalg.norm(alike, axis=1, keepdims=True), 1e-12)

    def ordered(own: NeighbourhoodScorer) -> NeighbourhoodScorer:
        return replace(own, evidence=replace(own.evidence, popular=by_popularity(graph, own.evidence.timeline)))

    if isinstance(scorer, RelationalScorer):
        scorer = replace(scorer, any_link=ordered(scorer.any_link))
    elif isinstance(scorer, NeighbourhoodScorer):
        scorer = ordered(scorer)
    return replace(record, scorer=scorer, variety=replace(record.variety, vectors=vectors))


def _merged(graph: Graph, sources: Array, targets: Array) -> tuple[Graph, Array]:
    """Return the graph with these links too, and the old entries before which its new ones were inserted."""
    added = graph.with_only(sources, targets).neighbours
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


def _known(record: LinkRecord, cells: NewCells) -> Rows | None:
    """Return the record's `known` with the new cells. A link replaces a non-link."""
    if record.known is None and cells.is_link.all():
        return None
    old, graph = record.known_cells, record.graph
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


def _dated(sources: Array, targets: Array, log: ContactLog | None, timeline: Timeline, graph: Graph) -> ContactLog:
    """Return the log, with a contact at its end for each link that it lacks."""
    if log is None:
        return ContactLog(sources, targets, np.full(len(sources), timeline.now), timeline.has_dates)
    lacking = ~graph.with_only(log.sources, log.targets).has_links(sources, targets)
    more = sources[lacking], targets[lacking], np.full(lacking.sum(), log.times.max(initial=timeline.now))
    return ContactLog(*joined([log[:3], more]), log.has_dates)


def _peers(record: LinkRecord, nodes: Array) -> Rows:
    """Return, with weights, the other nodes whose links most match each node's in partner, relation and way."""
    known = record.known_cells
    own = known.take(nodes)
    own = own.where(own.data & NON_LINK == 0).head(_MOST_VISITED)
    back = known.take(own.indices).head(_MOST_VISITED)
    link = back.owners()
    ways = own.data[link] & BOTH
    is_alike = (back.data == own.data[link] - ways + np.array([0, IN, OUT, BOTH])[ways]) & ~np.isin(back.indices, nodes)
    keys, shared = np.unique(pack(own.owners()[link], back.indices)[is_alike], return_counts=True)
    owners, peers = unpack(keys)
    weights = (shared**2 / np.maximum(record.graph.degrees(peers), 1)).astype(np.float32)
    best = heaviest(owners, np.arange(len(keys)), weights, len(nodes), _PEERS)
    return Rows(best.starts, peers[best.indices], weights[best.indices])


def _means(rows: Rows, table: Array, default: Array | int) -> Array:
    """Return the weighted mean of the table's rows that each row lists."""
    sums, totals = np.zeros((len(rows), table.shape[1])), np.bincount(rows.owners(), rows.data, len(rows))[:, None]
    np.add.at(sums, rows.owners(), table[rows.indices] * rows.data[:, None])
    return np.where(totals > 0, np.minimum(sums / np.maximum(totals, 1e-12), 1), default)


def _joined_communities(communities: Communities, graph: Graph, nodes: Array) -> Communities:
    """Give each node the communities that its neighbours have the largest shares in."""
    links = graph.neighbours.take(nodes)
    keys = pack(links.owners().repeat(SLOTS), communities.labels[links.indices].ravel())
    keys, places = np.unique(keys, return_inverse=True)
    owners, found = unpack(keys)
    parts = np.bincount(places, communities.shares[links.indices].ravel()) / links.sizes[owners]
    best = heaviest(owners, np.arange(len(keys)), parts, len(nodes), SLOTS)
    best = best.where(parts[best.indices] >= LEAST_SHARE)
    labels, shares = np.array(communities.labels), np.array(communities.shares)
    slots = nodes[best.owners()], best.places()
    labels[slots], shares[slots] = found[best.indices], parts[best.indices]
    return replace(communities, labels=labels, shares=shares)


def _projected(factors: PairFactors, graph: Graph, changed: Array, first_linked: Array) -> PairFactors:
    """Project some nodes' normalised links onto the singular vectors (Nystrom's extension), the newest nodes first."""
    every = np.arange(graph.n_nodes)
    degrees = {way: graph.degrees(every, way) * graph.partners(BOTH - way) for way in (OUT, IN)}
    scales = {way: degree_scales(own) for way, own in degrees.items()}
    senders = np.array(factors.senders)
    tables = {OUT: senders, IN: senders if factors.receivers is None else np.array(factors.receivers)}
    sending = senders[: graph.n_sources]
    strengths = np.einsum("nk,nk->k", sending, sending)
    inverse = np.where(strengths > 1e-4, factors.signs / np.maximum(strengths, 1e-4), 0)
    for way in (OUT,) if graph.symmetric else (OUT, IN):
        other = BOTH - way
        centre = single(degrees[other] * scales[other] / degrees[other].sum()) @ tables[other]
        for nodes in first_linked, np.setdiff1d(changed, first_linked):
            nodes = nodes[degrees[way][nodes] > 0]
            links = graph.neighbours.take(nodes)
            links = links.where(links.data & way > 0)
            sums = row_sums(links.starts, links.indices, tables[other], scales[other][links.indices])
            sums = (sums - links.sizes[:, None] * centre) * scales[way][nodes, None]
            tables[way][nodes] = sums * inverse if graph.symmetric or way == IN else sums
    return PairFactors(senders, None if factors.receivers is None else tables[IN], factors.signs)
