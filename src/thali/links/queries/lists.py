"""Scores of pairs and lists of suggestions. Node -1 is one that the model does not know."""

from dataclasses import replace

import numpy as np

from thali.data.ids import Vocabulary
from thali.engine.candidates import Candidates
from thali.links.features.base import NodeRequests
from thali.links.features.paths import NODES_IN_BLOCK, PAIRS_IN_BLOCK, walking_order
from thali.links.queries.search import PartnerSearch, best_eligible, dense_blocks
from thali.links.record.graph import IN, OUT, Graph
from thali.links.record.model import LinkRecord
from thali.links.record.scorers import EngineScorer, LatentScorer, RelationalScorer, Scorer
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers, blocks
from thali.selection.batches import in_batches
from thali.selection.lists import pick_among, pick_shortlisted
from thali.selection.options import ListOptions

_CANDIDATES_IN_BLOCK = 1 << 15


def pair_scores(record: LinkRecord, sources: Array, targets: Array, relations: Array, workers: Workers) -> Array:
    if not record.graph.directed:
        sources, targets = np.minimum(sources, targets), np.maximum(sources, targets)
    scores = _by_degree(record.graph, sources, targets)
    known = np.flatnonzero((sources >= 0) & (targets >= 0) & (relations >= 0))
    known = known[walking_order(record.graph, sources[known], targets[known])[0]]  # blocks then share few walks

    def fill(block: slice) -> None:
        pairs = known[block]
        scores[pairs] = _known_scores(record.scorer, record.graph, sources[pairs], targets[pairs], relations[pairs])

    workers.map(fill, blocks(len(known), PAIRS_IN_BLOCK))
    return scores


def suggestions(
    record: LinkRecord,
    nodes: Array,
    way: int,
    relation: int,
    options: ListOptions,
    n_jobs: int | None,
    cluster: str | None = None,
) -> Rows:
    """Return each node's suggestions. The options are over all nodes.

    In a bipartite graph each known node's side sets its way, and `way` is that of the unknown ones.
    """
    size = min(NODES_IN_BLOCK, _CANDIDATES_IN_BLOCK // max(options.depth, 1))
    shared = record if cluster is None else replace(record, nodes=Vocabulary(()), targets=None), way, relation
    return in_batches(_block_lists, nodes, options, *shared, size=size, n_jobs=n_jobs, cluster=cluster)


def _scored_rows(record: LinkRecord, nodes: Array, way: int, relation: int, allowed: Array | None, depth: int) -> Rows:
    ways = np.full(len(nodes), way)
    if record.graph.n_sources is not None:
        ways[nodes >= 0] = np.where(nodes[nodes >= 0] < record.graph.n_sources, OUT, IN)
    groups = [np.flatnonzero((ways == each) & (nodes >= 0)) for each in (OUT, IN)]
    cells, options = record.known_cells, ListOptions(depth, allowed)
    found = [
        _scored_candidates(
            record.scorer, record.graph, PartnerSearch.of(record.graph, cells, nodes[group], each, relation, options)
        )
        for group, each in zip(groups, (OUT, IN), strict=True)
        if len(group)
    ]
    if (nodes < 0).any() or not found:
        found.append(_most_popular(record, way, options))
    known = np.concatenate(groups)
    places = np.full(len(nodes), len(known))
    places[known] = np.arange(len(known))
    return Rows.stacked(found).take(places)


def _most_popular(record: LinkRecord, way: int, options: ListOptions) -> Rows:
    partners = np.flatnonzero(record.graph.partners(way, options.allowed)).astype(np.int32)
    if record.timeline is None:
        ends = (np.full(len(partners), -1), partners)
        scores = _by_degree(record.graph, *(ends if way == OUT else ends[::-1]))
    else:
        activity = record.timeline.recent_activity() + np.float32(1e-6)
        scores = np.log(activity[partners] / activity.sum())
    return pick_among(Rows.one(partners, scores), options, record.variety)


def _by_degree(graph: Graph, sources: Array, targets: Array) -> Array:
    """Return the log of the links that degrees alone would lead one to expect, an unknown node having none."""
    sent = np.where(sources < 0, 0, graph.degrees(sources, OUT))
    received = np.where(targets < 0, 0, graph.degrees(targets, IN))
    total = len(graph.neighbours.indices) + graph.n_nodes
    return np.log((sent + 1.0) * (received + 1.0) / total).astype(np.float32)


def _block_lists(nodes: Array, options: ListOptions, record: LinkRecord, way: int, relation: int) -> Rows:
    def scored(places: Array, allowed: Array | None, depth: int) -> Rows:
        return _scored_rows(record, nodes[places], way, relation, allowed, min(depth, record.graph.n_nodes))

    is_formula = isinstance(record.scorer, EngineScorer) and not record.scorer.engine.ranker.networks
    return pick_shortlisted(scored, len(nodes), options, record.variety, linear=is_formula)


def _known_scores(scorer: Scorer, graph: Graph, sources: Array, targets: Array, relations: Array) -> Array:
    """Score pairs of known nodes. An undirected pair comes with its lower node first."""
    if isinstance(scorer, LatentScorer):
        return scorer.latent.score(sources, targets, relations)
    if isinstance(scorer, RelationalScorer):
        any_link = _known_scores(scorer.any_link, graph, sources, targets, relations)
        return _in_relation(scorer, graph, any_link, sources, targets, relations)
    order, backwards = walking_order(graph, sources, targets)
    origins, ends = np.where(backwards, (targets[order], sources[order]), (sources[order], targets[order]))
    scores = np.empty(len(order), np.float32)
    ways = np.where(backwards & (not graph.symmetric), IN, OUT)
    for way in np.unique(ways).tolist():
        own = np.flatnonzero(ways == way)
        requests = NodeRequests(graph, origins[own].astype(np.int32), way)
        partners = Rows(np.arange(len(own) + 1), ends[own])
        scores[order[own]] = scorer.engine.log_odds(Candidates.given(requests, partners))
    return scores


def _scored_candidates(scorer: Scorer, graph: Graph, search: PartnerSearch, always: Array | None = None) -> Rows:
    """Return each node's eligible partners with their scores: at least `search.depth`, if there are that many."""
    if isinstance(scorer, LatentScorer):
        best = []
        for block in dense_blocks(len(search.nodes), graph.n_nodes):
            scores = scorer.latent.score_rows(search.nodes[block], search.relation, incoming=search.way == IN)
            best.append(best_eligible(scores, search, block))
        return Rows.stacked(best)
    if isinstance(scorer, RelationalScorer):
        usual = scorer.usual[search.relation + len(scorer.usual) // 2 * (search.way == IN)]
        found = _scored_candidates(scorer.any_link, graph, search, usual)
        ends = search.nodes[found.owners()], found.indices
        sources, targets = ends if search.way == OUT else ends[::-1]
        relations = np.full(len(sources), search.relation)
        return replace(found, values=_in_relation(scorer, graph, found.data, sources, targets, relations))
    candidates = search.candidates(scorer.engine.families, graph, always)
    return replace(candidates.rows, values=scorer.engine.log_odds(candidates))


def _in_relation(
    scorer: RelationalScorer, graph: Graph, any_link: Array, sources: Array, targets: Array, relations: Array
) -> Array:
    any_link = np.where(graph.has_links(sources, targets), np.float32(scorer.again), any_link)
    return any_link - np.logaddexp(0, -scorer.kinds.score(sources, targets, relations))
