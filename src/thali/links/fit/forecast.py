"""Learning a dated graph's next links: describe it at earlier moments, and label pairs by what formed next."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from thali.engine.examples import Examples
from thali.engine.family import feature_names
from thali.engine.pipeline import Engine
from thali.engine.ranker import Ranker
from thali.engine.snapshots import moments, period
from thali.links.features.base import NodeRequests
from thali.links.features.recency import LinkRecency
from thali.links.fit.examples import Describe, Fold, train
from thali.links.record.contacts import ContactLog
from thali.links.record.graph import Graph
from thali.links.record.timeline import Timeline, clock, note_strays
from thali.model.run import Run
from thali.numerics.arrays import Array, joined
from thali.numerics.keys import pack
from thali.numerics.streams import generator

_MOMENTS, _LATEST = 10, 0.5  # the moments cut this share of the links, the latest, into even parts
_AHEAD = 2  # a moment's labels are the links of this many parts
_NODES_AT_MOMENT, _NODES, _LEAST_MOMENTS = 2000, 8000, 4
_LEAST_LINKS = 25  # of the examples, both to train on and to validate on
_SHARES = (0.0, 0.25, 0.5, 0.75)  # never all: a graph's pace can change, as no validation on its past would show
_SCALES = np.geomspace(1 / 8, 2, 9)
_STREAM = 100


class Past(NamedTuple):
    """Examples from earlier moments."""

    examples: Examples
    moment: Array  # of each request, counted back from the latest, which is 0


@dataclass(frozen=True, eq=False)
class DatedGraph:
    graph: Graph
    log: ContactLog
    born: Array  # the time of each of `graph.links()`, or -inf if it has none
    period: float
    has_table: bool  # without one, a node is unknown until its first link

    @classmethod
    def of(cls, graph: Graph, log: ContactLog, has_table: bool = False) -> Self:
        ends = (log.sources, log.targets)
        keys = pack(np.minimum(*ends), np.maximum(*ends)) if graph.symmetric else pack(*ends)
        born = np.full(graph.n_links, np.inf)
        np.minimum.at(born, np.searchsorted(pack(*graph.links()), keys), log.times)
        span = period(born[born < np.inf])
        born = np.where(born < np.inf, np.minimum(born, clock(log, span)), -np.inf)
        return cls(graph, log, born, span, has_table)

    def timeline(self, graph: Graph, moment: float = np.inf) -> Timeline:
        """Return the timeline of the graph as it was before a moment."""
        return Timeline.of(graph, self.log.where(self.log.times < moment), self.period)

    def snapshots(self, describe: Describe, run: Run) -> Past | None:
        """Gather examples at one moment after another, the latest first, until there are enough."""
        cuts = np.append(moments(self.born[self.born > -np.inf], _MOMENTS, _LATEST), [np.inf] * _AHEAD)
        (sources, targets), parts, n_nodes = self.graph.links(), list[Examples](), 0
        for number in reversed(range(len(cuts) - _AHEAD)):
            is_past, is_known = self.born < cuts[number], self.born < cuts[number + _AHEAD]
            visible = self.graph.with_only(sources[is_past], targets[is_past])
            recency = LinkRecency(self.timeline(visible, cuts[number]), visible.directed)
            families = (recency, *describe(visible, _STREAM + number))
            present = (visible.neighbours.sizes > 0) | self.has_table
            if not (is_next := is_known & ~is_past & present[sources] & present[targets]).any():
                continue
            whole, hidden = (self.graph.with_only(sources[part], targets[part]) for part in (is_known, is_next))
            fold = Fold(whole, visible, hidden, None, present, recency.timeline.recent_activity())
            parts.append(fold.examples(families, _NODES_AT_MOMENT, generator(run.seed, _STREAM, number), run.workers))
            n_nodes += len(parts[-1].sizes)
            if n_nodes >= _NODES and len(parts) >= _LEAST_MOMENTS:
                break
        return Past(joined(parts), np.arange(len(parts)).repeat([len(part.sizes) for part in parts])) if parts else None


def with_forecaster(
    engine: Engine[NodeRequests], history: DatedGraph, describe: Describe, run: Run
) -> Engine[NodeRequests]:
    """Mix a forecaster into the ranker of missing links, if the graph's own past shows that it helps."""
    graph = history.graph
    timeline = history.timeline(graph)
    note_strays(history.log, timeline.now, timeline.period)
    families = (LinkRecency(timeline, graph.directed), *engine.families)
    names = feature_names(families)

    def mixed() -> tuple[float, Ranker]:
        past = history.snapshots(describe, run)
        if past is None or not (share := _time_share(past, names, engine.ranker, run)):
            return 0.0, engine.ranker
        return share, engine.ranker.mixed(train(past.examples, names, _STREAM, run), share)

    share, ranker = run.once("Learning from the graph's past", tuple[float, Ranker], mixed)
    run.fact("share of time in the scores", share)
    return replace(engine, families=families, ranker=ranker) if share else engine


def _time_share(past: Past, names: tuple[str, ...], ranker: Ranker, run: Run) -> float:
    """Return how much a forecaster should count beside the `ranker`: what best ranks the latest links.

    A first forecaster learns from the moments whose labels end before those links.
    """
    earlier = past.examples.take(np.flatnonzero(past.moment >= 2 * _AHEAD - 1))
    held = past.examples.take(np.flatnonzero(past.moment < _AHEAD))
    if min(earlier.labels.sum(), held.labels.sum()) < _LEAST_LINKS:
        return 0.0
    dated = train(earlier, names, _STREAM, run, epochs=2).log_odds(held.columns, names)
    undated = ranker.log_odds(held.columns, names)
    losses = [
        min(_listwise_loss(scale * (undated + share * (dated - undated)), held) for scale in _SCALES)
        for share in _SHARES
    ]
    run.fact("validation loss of the next links without time", losses[0])
    run.fact("validation loss of the next links with time", min(losses))
    return float(_SHARES[np.argmin(losses)])


def _listwise_loss(scores: Array, examples: Examples) -> float:
    """Return the mean of -log(a link's chance against its node's non-links), with each node counting once."""
    odds, linked = np.exp(scores.astype(np.float64)) * examples.weights, examples.labels[:, 0] > 0
    owners = np.arange(len(examples.sizes)).repeat(examples.sizes)
    against = np.bincount(owners, odds * ~linked)[owners[linked]]
    weights = 1 / np.bincount(owners[linked])[owners[linked]]
    return float(np.average(np.log1p(against * examples.weights[linked] / odds[linked]), weights=weights))
