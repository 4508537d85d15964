"""Learning a dated graph's next links: rewind it, describe it as it was, and label pairs by what formed next."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from thali.engine.snapshots import moments, period
from thali.learning.ranker import Examples, Ranker
from thali.links.fit.neighbourhood.examples import Fold
from thali.links.record.evidence import Evidence, by_popularity
from thali.links.record.graph import Graph
from thali.links.record.scorers import NeighbourhoodScorer
from thali.links.record.timeline import ContactLog, Timeline
from thali.model.run import Run
from thali.numerics.arrays import Array, joined
from thali.numerics.keys import pack
from thali.numerics.streams import generator

_MOMENTS, _REWOUND = 10, 0.5  # the moments cut this share of the links, the latest, into even parts
_AHEAD = 2  # a moment's labels are the links of this many parts
_NODES_AT_MOMENT, _NODES, _LEAST_MOMENTS = 2000, 8000, 4
_LEAST_LINKS = 25  # of the examples, both to train on and to validate on
_SHARES = (0.0, 0.25, 0.5, 0.75)  # never all: a graph's pace can change, as no validation on its past would show
_SCALES = np.geomspace(1 / 8, 2, 9)
_STREAM = 100


class Past(NamedTuple):
    """Examples from earlier moments."""

    examples: Examples
    moment: Array  # of each example, counted back from the latest, which is 0


@dataclass(frozen=True, eq=False)
class DatedGraph:
    graph: Graph
    log: ContactLog
    born: Array  # the time of each of `graph.links()`, or -inf if it has none
    period: float

    @classmethod
    def of(cls, graph: Graph, log: ContactLog) -> Self:
        ends = (log.sources, log.targets)
        keys = pack(np.minimum(*ends), np.maximum(*ends)) if graph.symmetric else pack(*ends)
        born = np.full(graph.n_links, np.inf)
        np.minimum.at(born, np.searchsorted(pack(*graph.links()), keys), log.times)
        log = log.without_strays(span := period(born[born < np.inf]))
        return cls(graph, log, np.where(born < np.inf, np.minimum(born, log.times.max()), -np.inf), span)

    def timeline(self, graph: Graph, moment: float = np.inf) -> Timeline:
        return Timeline.of(graph, self.log.where(self.log.times < moment), self.period)

    def dated(self, evidence: Evidence, graph: Graph, moment: float = np.inf) -> Evidence:
        """Add the timeline to the evidence of the graph as it was before a moment."""
        timeline = self.timeline(graph, moment)
        return replace(evidence, popular=by_popularity(graph, timeline), timeline=timeline)

    def rewound(self, describe: Callable[[Graph, int], Evidence], run: Run) -> Past | None:
        """Gather examples at one moment after another, the latest first, until there are enough."""
        cuts = np.append(moments(self.born[self.born > -np.inf], _MOMENTS, _REWOUND), [np.inf] * _AHEAD)
        (sources, targets), parts, n_nodes = self.graph.links(), list[Examples](), 0
        for number in reversed(range(len(cuts) - _AHEAD)):
            is_past, is_known = self.born < cuts[number], self.born < cuts[number + _AHEAD]
            visible = self.graph.with_only(sources[is_past], targets[is_past])
            evidence = self.dated(describe(visible, _STREAM + number), visible, cuts[number])
            # With no side table, a node that has no link yet is unknown, as it would have been to a query.
            present = (visible.neighbours.sizes > 0) | (evidence.traits is not None)
            if not (is_next := is_known & ~is_past & present[sources] & present[targets]).any():
                continue
            whole, hidden = (self.graph.with_only(sources[part], targets[part]) for part in (is_known, is_next))
            fold, rng = Fold(whole, visible, hidden, None, present), generator(run.seed, _STREAM, number)
            parts.append(fold.examples(evidence, _NODES_AT_MOMENT, rng, run.workers))
            n_nodes += len(np.unique(parts[-1].origins))
            if n_nodes >= _NODES and len(parts) >= _LEAST_MOMENTS:
                break
        return (
            Past(joined(parts), np.arange(len(parts)).repeat([len(part.linked) for part in parts])) if parts else None
        )


def time_share(past: Past, ranker: Ranker, run: Run) -> float:
    """Return how much a forecaster should count beside the `ranker`: what best ranks the latest links.

    A trial forecaster learns from the moments whose labels end before those links.
    """
    earlier, latest = past.examples.take(past.moment >= 2 * _AHEAD - 1), past.moment < _AHEAD
    held = past.examples.take(latest)
    if min(earlier.linked.sum(), held.linked.sum()) < _LEAST_LINKS:
        return 0.0
    dated = Ranker.fit(earlier, generator(run.seed, _STREAM), effort=0.5).scores(held.columns)
    undated = ranker.scores(held.columns[:, : len(ranker.floors)])
    lists = np.unique(pack(past.moment[latest], held.origins), return_inverse=True)[1]
    losses = [
        min(_listwise_loss(scale * (undated + share * (dated - undated)), held, lists) for scale in _SCALES)
        for share in _SHARES
    ]
    run.fact("validation loss of the next links without time", losses[0])
    run.fact("validation loss of the next links with time", min(losses))
    return float(_SHARES[np.argmin(losses)])


def _listwise_loss(scores: Array, examples: Examples, lists: Array) -> float:
    """Return the mean of -log(a link's chance against its node's sampled non-links), with each node counting once."""
    odds, linked = np.exp((scores + examples.offsets).astype(np.float64)), examples.linked
    against = np.bincount(lists, odds * ~linked)[lists[linked]]
    weights = 1 / np.bincount(lists[linked])[lists[linked]]
    return float(np.average(np.log1p(against / odds[linked]), weights=weights))


def with_forecaster(
    scorer: NeighbourhoodScorer, graph: Graph, log: ContactLog, describe: Callable[[Graph, int], Evidence], run: Run
) -> NeighbourhoodScorer:
    """Add a forecaster to a scorer of missing links, if the graph's own past shows that it helps."""
    history, ranker = DatedGraph.of(graph, log), scorer.ranker
    assert isinstance(ranker, Ranker)

    def train() -> tuple[float, Ranker | None]:
        past = history.rewound(describe, run)
        if past is None or not (share := time_share(past, ranker, run)):
            return 0.0, None
        return share, Ranker.fit(past.examples, generator(run.seed, _STREAM))

    share, forecaster = run.once("Rewinding the graph", tuple[float, Ranker | None], train)
    run.fact("share of time in the scores", share)
    return (
        scorer
        if forecaster is None
        else NeighbourhoodScorer(history.dated(scorer.evidence, graph), ranker, forecaster, share)
    )
