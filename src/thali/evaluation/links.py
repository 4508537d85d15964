"""An evaluation of link models: held-out links against non-links, and within each node's suggestions."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from thali.data.containers import Links
from thali.data.pairs import Pairs
from thali.errors import InputError, Remark, counted, option, warn
from thali.evaluation import metrics
from thali.evaluation.base import Evaluation, given_lists
from thali.evaluation.metrics import Estimate, Scores
from thali.evaluation.splits import SplitPlan
from thali.links.base import LinkBase
from thali.links.fit.forecast import DatedGraph
from thali.links.fit.inputs import GraphData
from thali.links.queries.formulas import FORMULAS, formula_lists, formula_scores
from thali.links.queries.search import PartnerSearch, best_eligible, dense_blocks
from thali.links.record.contacts import ContactLog
from thali.links.record.graph import OUT, Graph
from thali.numerics.arrays import Array, starts_of
from thali.numerics.rows import Rows
from thali.numerics.streams import generator
from thali.selection.options import ListOptions

_MOST_LISTS = 2_000
_MOST_PAIRS = 200_000


def pair_keys(links: Links, source: Array, target: Array, relation: Array | None) -> Array:
    """Number cells so that a pair has one number, either way round, within a relation."""
    low, high = np.minimum(source, target).astype(np.int64), np.maximum(source, target)
    return ((0 if relation is None else relation * np.int64(links.n_nodes)) + low) * links.n_nodes + high


class LinkEvaluation(Evaluation):
    """Nodes with no training cell take no part: they are in the graph only because of a held-out link, which
    would give that link away. Their held-out cells are counted as fallbacks."""

    headlines = ("auc", "mrr@")
    _activity: Array | None = None  # of each node, at the end of dated training data

    @classmethod
    def of(cls, model: LinkBase, train: Links | None, test: Links, n: int, rng: np.random.Generator) -> Self:
        evaluation = cls(train or model._record.cells(), test, n, rng)
        log = train and ContactLog.of(train)
        timeline = model._record.timeline if train is None else None
        if log:
            timeline = DatedGraph.of(evaluation._graph, log).timeline(evaluation._graph)
        evaluation._activity = None if timeline is None else timeline.recent_activity()
        return evaluation

    @classmethod
    def parts(cls, data: Links, plan: SplitPlan, rng: np.random.Generator) -> Iterator[tuple[Links, Links]]:
        """A split by time also cuts off the training links' later contacts. A random one leaves all times out."""
        if plan.split != "time" and data.contacts is not None:
            remedy = f"To measure how well the next links are found, pass {option('split', 'time')}."
            warn(Remark("A random split asks which links are missing, so the times were not used", remedy=remedy))
            data = replace(data, contacts=None)
        for train, test in super().parts(data, plan, rng):
            yield train._before(test.time.min()) if plan.split == "time" else train, test

    @classmethod
    def groups(cls, data: Links) -> Array:
        return np.unique(pair_keys(data, data.source, data.target, data.relation), return_inverse=True)[1]

    @classmethod
    def score(cls, model: LinkBase, test: Links) -> float:
        """Return the AUC. Pairs that the model was fitted to count only if there is no other link."""
        evaluation = cls(model._record.cells(), test, 10, generator(0), may_be_seen=True)
        if evaluation._linked.all():
            raise InputError("Every pair is linked, so there is no non-link to rank the links against.")
        return metrics.auc(evaluation._predicted(model), evaluation._linked).value

    def __init__(self, train: Links, test: Links, n: int, rng: np.random.Generator, may_be_seen: bool = False) -> None:
        self._train, self._n, self._rng = train, n, rng
        self._items, self._first = (train.targets, len(train.nodes)) if train.targets else (train.nodes, 0)
        inputs = GraphData.of(train, None, None, None, None)
        self._graph, self._known = inputs.graph(), inputs.known()
        self._warm = np.zeros(train.n_nodes, bool)
        self._warm[inputs.links.source] = self._warm[inputs.links.target] = True
        cells, linked = self._held_out(test, may_be_seen)
        self.used = counted(int(linked.sum()), "link")
        self._queries, self._relevant = self._to_list(cells[:, linked])
        if linked.all():
            absent = self._non_links(cells)
            cells, linked = np.hstack([cells, absent]), np.arange(len(linked) + absent.shape[1]) < len(linked)
        chosen = np.sort(rng.permutation(len(linked))[:_MOST_PAIRS])
        self._cells, self._linked = cells[:, chosen], linked[chosen]

    def _held_out(self, test: Links, may_be_seen: bool) -> tuple[Array, Array]:
        """Return the test's usable cells as rows of sources, targets and relations, and which are links."""
        train = self._train
        if (train.relations is None) != (test.relations is None):
            raise InputError("Only one of the training and the held-out data has a relation column.")
        source = test.nodes.positions_in(train.nodes)[test.source]
        target = (test.targets or test.nodes).positions_in(self._items)[test.target - len(test.nodes) * test.bipartite]
        relation = np.zeros(len(test), np.int32)
        if test.relations is not None and train.relations is not None and test.relation is not None:
            relation = test.relations.positions_in(train.relations)[test.relation]
        value = np.ones(len(test)) if test.value is None else test.value
        cells = np.array([source, target + self._first, relation], np.int32)
        usable = (source >= 0) & (target >= 0) & (relation >= 0) & self._warm[cells[0]] & self._warm[cells[1]]
        self._fallbacks = int((~usable & (value != 0)).sum())
        usable &= value != 0
        stated = slice(None) if train.value is None else train.value != 0
        trained = pair_keys(train, train.source, train.target, train.relation)[stated]
        seen = usable & np.isin(pair_keys(train, *cells), trained)
        seen &= not may_be_seen or (value[usable & ~seen] > 0).any()
        if seen.any() and not may_be_seen:
            warn(f"Left out {counted(int(seen.sum()), 'held-out pair')} that the training data has, one way or other.")
        if not (value[usable & ~seen] > 0).any():
            raise InputError("No held-out link is a new one between nodes that the training data has. Give more data.")
        return cells[:, usable & ~seen], value[usable & ~seen] > 0

    def _non_links(self, cells: Array) -> Array:
        """Draw, for each relation, as many pairs of warm nodes as it has held-out links, linked in neither part."""
        train, warm = self._train, np.flatnonzero(self._warm)
        renumbered = np.cumsum(self._warm) - 1
        sides = int(self._warm[: self._first].sum()) if train.bipartite else None
        drawn = []
        for relation, count in zip(*np.unique(cells[2], return_counts=True), strict=True):
            own = self._warm[train.source] & self._warm[train.target]
            own &= True if train.relation is None else train.relation == relation
            ends = np.hstack([[train.source[own], train.target[own]], cells[:2, cells[2] == relation]])
            # Held-out links are linked neither way in training, so the same must hold for the negative samples.
            linked = Graph.of(renumbered[ends[0]], renumbered[ends[1]], len(warm), n_sources=sides)
            source, target = linked.non_links(count, self._rng)
            flip = (self._rng.random(len(source)) < 0.5) & train.directed
            pairs = warm[np.where(flip, (target, source), (source, target))]
            drawn.append(np.vstack([pairs, np.full(len(source), relation)]))
        return np.hstack(drawn).astype(np.int32)

    def _to_list(self, links: Array) -> tuple[Array, Rows]:
        """Choose the (relation, node) queries, and return each one's held-out partners."""
        if self._graph.symmetric:
            links = np.hstack([links, links[[1, 0, 2]]])
        queries, owners = np.unique(links[[2, 0]], axis=1, return_inverse=True)
        chosen = np.sort(self._rng.permutation(queries.shape[1])[:_MOST_LISTS])
        return queries[:, chosen], Rows.from_pairs(owners.ravel(), links[1], queries.shape[1]).take(chosen)

    def _by_relation(self) -> Iterator[tuple[int, Array]]:
        for relation in np.unique(self._queries[0]).tolist():
            yield relation, self._queries[1, self._queries[0] == relation]

    def _predicted(self, model: LinkBase) -> Array:
        train, (source, target, relation) = self._train, self._cells
        relations = train.relations and train.relations.decode(relation)
        return model.predict(train.nodes.decode(source), self._items.decode(target - self._first), relations)

    def measure(self, model: LinkBase, **options: Any) -> Scores:
        train, scores = self._train, self._predicted(model)
        candidates = self._items.decode(np.flatnonzero(self._warm[self._first :]))
        if options.get("candidates") is not None:
            candidates = candidates.gather(
                np.flatnonzero(np.isin(self._items.encode(candidates), self._items.encode(options["candidates"])))
            )
        options = options | {"n": self._n, "side": "source", "candidates": candidates}
        found = []
        for kind, nodes in self._by_relation():
            relation = None if train.relations is None else train.relations.ids[kind]
            asked = train.nodes.decode(nodes)
            lists = model.suggest(asked, relation=relation, **options)
            sizes = np.bincount(train.nodes.encode(lists["source"]), minlength=len(train.nodes))[nodes]
            partners = self._items.encode(lists["target"]) + self._first
            found.append(Rows(starts_of(sizes), partners))
        return self._scores(scores, Rows.stacked(found)) | {"fallbacks": Estimate(float(self._fallbacks))}

    def measure_lists(self, lists: Pairs) -> Scores:
        found = given_lists(lists, self._train.nodes, self._items, self._n).take(self._queries[1])
        return self._list_scores(Rows(found.starts, np.where(found.indices < 0, -1, found.indices + self._first)))

    def baselines(self) -> Iterator[tuple[str, Scores]]:
        source, target, relation = self._cells
        if (activity := self._activity) is not None:
            yield (
                "recently active",
                self._scores(activity[source] * activity[target], self._for_all(lambda _: activity)),
            )
        if len(self._train.relations or ()) > 1:
            lists = self._for_all(lambda kind: self._degrees(kind)[1])
            yield "degree product", self._scores(self._degree_products(source, target, relation), lists)
            return
        # In a bipartite graph, no link has a common neighbour.
        for name in FORMULAS[-2:] if self._graph.bipartite else FORMULAS:
            lists = formula_lists(self._graph, name, self._queries[1], self._n, known=self._known)
            yield name, self._scores(formula_scores(self._graph, name, source, target), lists)

    def _degrees(self, relation: int) -> tuple[Array, Array]:
        """Return one more than each node's links out and in, within a relation."""
        train = self._train
        own = (train.relation == relation) & (True if train.value is None else train.value > 0)
        sent, received = (np.bincount(ends[own], minlength=train.n_nodes) for ends in (train.source, train.target))
        return (sent + received + 1,) * 2 if self._graph.symmetric else (sent + 1, received + 1)

    def _degree_products(self, source: Array, target: Array, relations: Array) -> Array:
        scores = np.empty(len(source))
        for relation in np.unique(relations):
            own, (sent, received) = relations == relation, self._degrees(relation)
            scores[own] = sent[source[own]] * received[target[own]] / sent.sum()
        return scores

    def _for_all(self, merits: Callable[[int], Array]) -> Rows:
        """Offer every node the same partners, in the order of their merits in its relation, less its own."""
        found, known = [], self._graph.neighbours if self._known is None else self._known
        for relation, nodes in self._by_relation():
            search = PartnerSearch.of(self._graph, known, nodes, OUT, relation, ListOptions(self._n, self._warm))
            received = merits(relation).astype(np.float32)
            for block in dense_blocks(len(nodes), len(received)):
                found.append(best_eligible(np.tile(received, (len(nodes[block]), 1)), search, block))
        return Rows.stacked(found)

    def _scores(self, pair_scores: Array, lists: Rows) -> Scores:
        scores = {}
        if self._linked.any() and not self._linked.all():
            scores["auc"] = metrics.auc(pair_scores, self._linked)
            scores["average_precision"] = metrics.average_precision(pair_scores, self._linked, self._rng)
        return scores | self._list_scores(lists)

    def _list_scores(self, lists: Rows) -> Scores:
        values = None if self._values is None else np.pad(self._values, (self._first, 0))
        ranked = metrics.list_metrics(lists, self._relevant, self._n, values)
        scores = {name: ranked[name] for name in ranked if name.startswith(("hits", "mrr", "value"))}
        return scores | metrics.catalogue_metrics(lists, len(self._items), self._graph.neighbours, self._n)


EVALUATION = LinkEvaluation
