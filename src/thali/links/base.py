"""The fit and the queries that all link models share. Ids end here."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar, Self, Unpack

import numpy as np
import polars as pl

from thali.data.files import PathLike
from thali.data.ids import Id, Ids, Unknown, Vocabulary, as_list, is_one
from thali.data.links import read_links
from thali.errors import InputError, blaming, collect_notes, counted, examples, option, warn
from thali.links.fit.inputs import GraphData
from thali.links.fit.latent.cells import Cells
from thali.links.queries.changes import table_without, with_links, without_nodes
from thali.links.queries.growth import with_newcomer
from thali.links.queries.lists import pair_scores, suggestions
from thali.links.queries.reasons import node_reasons, strongest
from thali.links.record.graph import IN, OUT, Graph
from thali.links.record.latent import LatentFeatures
from thali.links.record.model import LinkRecord
from thali.links.record.scorers import LatentScorer, Scorer
from thali.links.record.sides import NodeRange, SideName
from thali.model.base import Model
from thali.model.run import Run
from thali.model.settings import check_settings, check_value
from thali.numerics.arrays import Array
from thali.numerics.threads import Workers
from thali.selection.options import BatchArguments, ListArguments, ListOptions, list_query
from thali.selection.variety import Variety

_BYTES_FOR_LINK, _BYTES_FOR_NODE = 100, 900  # at the peak of a fit
_ADDED = "links added since the fit"


@dataclass(kw_only=True, eq=False)
class LinkBase(Model[LinkRecord]):
    """A subclass turns the data into a Scorer, in `_learn`."""

    _record_type: ClassVar[Any] = LinkRecord

    def fit(
        self,
        data: Any,
        *,
        node_features: Any = None,
        target_features: Any = None,
        pair_features: Any = None,
        categorical: Any = (),
        checkpoint: PathLike | None = None,
        cluster: str | None = None,
    ) -> Self:
        """Learn from anything that `thali.read_links` takes or returns.

        `node_features` is a table whose first column is the node, and `pair_features` one whose first two are a
        pair. `target_features` describes the targets of a bipartite graph, where one table cannot serve both sides.
        `categorical` names the columns whose numbers are codes. A fit that was stopped resumes from `checkpoint`.
        """
        check_settings(self)
        links, tables = read_links(data), (node_features, target_features, pair_features)
        with collect_notes() as notes:
            inputs = GraphData.of(links, *tables, categorical)
        links = inputs.links

        def train(run: Run) -> LinkRecord:
            if cluster is not None:
                warn("Link models are fitted on one machine, so this fit does not use the cluster. suggest can use it.")
            run.need(_BYTES_FOR_LINK * len(links) + _BYTES_FOR_NODE * links.n_nodes)
            graph = inputs.graph()
            scorer, vectors = self._learn(inputs.for_training(), graph, run)
            features = inputs.node_features
            variety = Variety.of(vectors, features, None if features is None else features.ids)
            return LinkRecord(links.nodes, links.targets, links.relations, graph, inputs.known(), scorer, variety)

        return self._fit(train, links.reading.noting(notes, *tables), inputs.fingerprint(), checkpoint, **inputs.tables)

    def _learn(self, inputs: GraphData, graph: Graph, run: Run) -> tuple[Scorer, Array]:
        """Return the scorer, and vectors that point the same way for like nodes."""
        raise NotImplementedError

    @property
    def _ids(self) -> dict[str, Vocabulary]:
        record = self._record
        return {"nodes": record.nodes} if record.targets is None else {"nodes": record.nodes, "targets": record.targets}

    @property
    def nodes_(self) -> tuple[Id, ...]:
        """The nodes' ids. In a bipartite graph, those of the sources."""
        return self._record.nodes.ids

    @property
    def targets_(self) -> tuple[Id, ...]:
        """The ids that a link can lead to: the other side of a bipartite graph, else the same as `nodes_`."""
        return (self._record.targets or self._record.nodes).ids

    @property
    def relations_(self) -> tuple[Id, ...]:
        """The relations' ids. It is empty if the data has no relation column."""
        return tuple(self._record.relations or ())

    def predict(self, sources: Ids, targets: Ids, relations: Ids | None = None) -> Array:
        """Return a score for each pair: higher is likelier. A lone id goes with each of the others.

        A pair with an unknown node or relation is scored by degrees alone, with a warning.
        """
        record, remedy = self._record, "scored by degrees alone"
        first, second = record.sides.pairs(_reusable(sources), _reusable(targets), remedy)
        if relations is None:
            kinds = np.array([self._only_relation("relations")], np.int32)
        else:
            kinds = self._relations("relations").lookup(relations, "relation", remedy)
        if len(kinds) != len(first) and 1 not in (len(kinds), len(first)):
            raise InputError(f"Got {counted(len(first), 'pair')} but {counted(len(kinds), 'relation')}.")
        first, second, kinds = np.broadcast_arrays(first, second, kinds)
        with Workers(self.n_jobs) as workers:
            return pair_scores(record, first, second, kinds, workers).astype(np.float64)

    @list_query
    def suggest(
        self,
        nodes: Ids,
        *,
        relation: Id | None = None,
        side: SideName | None = None,
        unknown: Unknown = "error",
        cluster: str | None = None,
        **arguments: Unpack[BatchArguments],
    ) -> pl.DataFrame:
        """Return the likeliest missing links of one node or many: source, rank, target, score.

        `source` is always the node asked about. With `side="target"` it is the receiving end: of a bipartite graph's
        other side, or of the directed links wanted. A node itself, its known links and its known non-links are never
        suggested. An unknown node in a batch gets the best linked nodes, with a warning. `cluster`, a Ray address or
        "local", spreads a batch over its machines.
        """
        record, nodes = self._record, _reusable(nodes)
        check_value("side", side, SideName | None)
        asked = record.sides.holding(nodes, "source") if side is None else record.sides.named(side)
        offered = record.sides.facing(asked)
        kind = self._relation(relation)
        options = self._options(offered, arguments).barring(
            arguments.get("exclude_pairs"), nodes, offered.ids, asked.ids
        )
        options = options.shifted(offered.first, record.graph.n_nodes)
        positions = asked.ids.resolve(nodes, "node", unknown, "given the best linked nodes")
        numbers = asked.nodes(positions)
        way = IN if asked.first or (side == "target" and record.graph.directed) else OUT
        lists = suggestions(record, numbers, way, kind, options, self.n_jobs, cluster)
        partners = lists.indices - offered.first
        return pl.DataFrame(
            {
                "source": asked.ids.echo(nodes, positions, lists.owners()),
                "rank": lists.places() + 1,
                "target": offered.ids.decode(partners),
                "score": lists.data.astype(np.float64),
                **offered.ids.name_column(partners),
            }
        )

    @list_query
    def suggest_for(
        self,
        neighbours: Ids,
        *,
        relation: Id | None = None,
        unknown: Unknown = "error",
        **arguments: Unpack[ListArguments],
    ) -> pl.DataFrame:
        """Return the likeliest further links of a node that the graph lacks, given those it has: target, score.

        Its links go out to `neighbours`, are of this `relation` and, in a dated graph, are new. Unknown neighbours are
        left out with a warning. With none, it gets the best linked nodes. `explain(neighbours, target)` gives reasons.
        """
        kind = self._relation(relation)
        record, node, way, offered = self._with_newcomer(neighbours, kind, unknown)
        options = self._options(offered, arguments).shifted(offered.first, record.graph.n_nodes)
        best = suggestions(record, np.array([node], np.int32), way, kind, options, 1)
        partners = best.indices - offered.first
        columns = {"target": offered.ids.decode(partners), "score": best.data.astype(np.float64)}
        return pl.DataFrame(columns | offered.ids.name_column(partners))

    @list_query
    def explain(
        self,
        source: Ids,
        target: Id,
        *,
        relation: Id | None = None,
        unknown: Unknown = "error",
        **arguments: Unpack[ListArguments],
    ) -> pl.DataFrame:
        """Return what speaks for a link, strongest first: reason, node, feature, score.

        A reason is a shared "neighbour"; where there is none, a "path" of three steps that starts at the source's
        neighbour `node`; a "reverse link" from the target; or a "feature", numbered as in `features()`.
        A list as the `source` stands for a new node with those neighbours, as in `suggest_for`.
        `candidates` are the only nodes that may be reasons, and `diversity` reorders the nodes among the reasons.
        """
        record = self._record
        check_value("unknown", unknown, Unknown)
        check_value("n", n := arguments.get("n", 10), int, least=0)
        kind = self._relation(relation)
        if is_one(source):
            ends = record.sides.pairs(source, [target], "nothing to explain") if unknown == "fallback" else ()
            first, second = (
                (-1, -1) if min(map(min, ends), default=0) < 0 else record.sides.pair(as_list(source)[0], target)
            )
            side = record.sides.named("target" if first < len(record.nodes) else "source")
        else:
            record, first, _, side = self._with_newcomer(source, kind, unknown)
            with blaming("target"):
                second = int(side.nodes(np.array(side.ids.resolve_one(target, "node", unknown, "nothing to explain"))))
        if min(first, second) < 0:
            return self.explain(self.nodes_[0], self.targets_[-1], relation=relation, n=0)
        options = self._options(side, arguments).shifted(side.first, record.graph.n_nodes)
        reasons, nodes, weights = node_reasons(record.graph, first, second)
        pair = sorted((first, second)) if record.graph.bipartite else (first, second)
        features, support = record.scorer.feature_support(record.graph, pair[0], pair[1], kind)

        scores = np.concatenate([weights, support * (arguments.get("candidates") is None)])
        best = strongest(scores, nodes, options, record.variety)[:n]
        is_node, subjects = best < len(nodes), np.concatenate([nodes - side.first, features])[best]
        positions = np.where(is_node, subjects, 0)
        return pl.DataFrame(
            {
                "reason": pl.Series([reasons[at] if at < len(nodes) else "feature" for at in best], dtype=pl.String),
                "node": _only(side.ids.decode(positions), is_node),
                "feature": _only(pl.Series(subjects, dtype=pl.Int64), ~is_node),
                "score": scores[best],
                **{name: _only(column, is_node) for name, column in side.ids.name_column(positions).items()},
            }
        )

    def features(self) -> pl.DataFrame:
        """Return the overlapping communities: node, side (if the graph is bipartite), feature, membership.

        Features come in order, each with its strongest members first. Memberships under 0.05 are left out.
        """
        record = self._record
        held = record.scorer.memberships()
        order = np.lexsort((-held.data, held.indices))
        nodes, ids = held.owners()[order], record.nodes
        sides = {}
        if record.targets is not None:
            ids = _one_after_another(record.nodes, record.targets)
            sides["side"] = pl.Series(["source", "target"]).gather((nodes >= len(record.nodes)).astype(np.uint32))
        return pl.DataFrame(
            {
                "node": ids.decode(nodes),
                **sides,
                "feature": held.indices[order].astype(np.int64),
                "membership": held.data[order].astype(np.float64),
                **ids.name_column(nodes),
            }
        )

    def updated(self, new_links: Any) -> Self:
        """Return a new model that also holds these links and any new nodes, with no refit.

        It takes what `fit` takes. The new links count at once, and in a dated graph they move its clock on.
        """
        with blaming("new_links"):
            record = with_links(self._record, new_links)
        added = record.graph.n_links - self._record.graph.n_links + int(self._account.facts.get(_ADDED, 0))
        return self._with_record(record, tables=None, forgotten=None, **{_ADDED: str(added)})

    def without(self, nodes: Ids) -> Self:
        """Return a new model that has forgotten these nodes: their ids, names, links and rows of the side tables.

        What it learned with their help stays until a refit. An id on both sides of a bipartite graph means the source.
        """
        record, tables = self._record, self._require_fit().tables
        every = reduce(Vocabulary.extended, [*self._ids.values(), *(table.ids for table in tables.values())])
        with blaming("nodes"):
            found = every.resolve(_reusable(nodes), "node", "error", "nothing to forget")
        gone = every.take(np.unique(found[found >= 0]))
        numbers, targets = gone.positions_in(record.nodes), record.sides.named("target")
        numbers = np.where(numbers < 0, targets.nodes(gone.positions_in(targets.ids)), numbers)
        left = without_nodes(record, numbers[numbers >= 0])
        kept = {"sources": left.nodes, "items": left.targets or left.nodes}
        cleared = {
            name: table_without(table, gone.take(np.flatnonzero(gone.positions_in(kept[name]) < 0)), every)
            for name, table in tables.items()
        }
        return self._with_record(left, tables=cleared, forgotten=gone)

    def _with_newcomer(
        self, neighbours: Ids, relation: int, unknown: Unknown
    ) -> tuple[LinkRecord, int, int, NodeRange]:
        """Return a record with one more node, its number (-1 if it has no link), its links' way, and their side."""
        record, neighbours = self._record, as_list(neighbours)
        side = record.sides.holding(neighbours, "target")
        if record.targets is not None and side is record.sides.joint:
            raise InputError("The neighbours are on both sides of a bipartite graph. Give those of one.")
        found = side.ids.resolve_set(neighbours, "node", unknown, "left out")
        way = IN if record.targets is not None and not side.first else OUT
        if not (found >= 0).any():
            return record, -1, way, side
        record, node, numbers = with_newcomer(record, side.nodes(found[found >= 0]), way, relation)
        return record, node, way, side._replace(first=int(numbers[side.first]))

    def _options(self, side: NodeRange, arguments: ListArguments) -> ListOptions:
        """Check the options of a list of one side's nodes."""
        is_sources = side.ids is self._record.nodes and self._record.targets is not None
        return ListOptions.of(side.ids, self._table("sources" if is_sources else "items"), arguments, noun="node")

    def _relation(self, relation: Id | None) -> int:
        if relation is None:
            return self._only_relation("relation")
        with blaming("relation"):
            return self._relations("relation").require(relation, "relation")

    def _only_relation(self, argument: str) -> int:
        if len(self.relations_) > 1:
            known = f"{len(self.relations_):,} relations ({examples(self.relations_)})"
            raise InputError(f"This model has {known}. Say which one with {option(argument)}.", argument=argument)
        return 0

    def _relations(self, argument: str) -> Vocabulary:
        if self._record.relations is None:
            raise InputError(
                f"This model's data had no relation column, so leave {option(argument)} out.", argument=argument
            )
        return self._record.relations


@dataclass(kw_only=True, eq=False)
class LatentLinkModel(LinkBase):
    """A model of binary latent features. A subclass only trains them, in `_train`."""

    @property
    def memberships_(self) -> Array:
        """Nodes x features: the chance that a node holds a feature. Rows are `nodes_`, then a bipartite `targets_`."""
        return self._latent.memberships.astype(np.float64)

    @property
    def weights_(self) -> Array:
        """Relations x features x features: what a source's feature and a target's add to a pair's score."""
        return self._latent.mean_weights()

    @property
    def attribute_weights_(self) -> Array:
        """Relations x terms: the bias, then the weights of the source's attributes, the target's, their products and
        the pair's own."""
        return np.dstack([self._latent.biases, self._latent.attribute_weights]).mean(axis=0, dtype=np.float64)

    @property
    def _latent(self) -> LatentFeatures:
        scorer = self._record.scorer
        assert isinstance(scorer, LatentScorer)
        return scorer.latent

    def _train(self, cells: Cells, run: Run) -> LatentFeatures:
        raise NotImplementedError

    def _learn(self, inputs: GraphData, graph: Graph, run: Run) -> tuple[Scorer, Array]:
        return latent_scorer(self._train(inputs.cells(), run))


def latent_scorer(latent: LatentFeatures) -> tuple[Scorer, Array]:
    memberships = latent.memberships
    return LatentScorer(latent), memberships - memberships.mean(axis=0)


def _reusable(ids: Ids) -> Ids:
    return list(ids) if isinstance(ids, Iterator) else ids


def _only(column: pl.Series, keep: Array) -> pl.Series:
    """Return the column with nulls where `keep` is false."""
    return pl.Series([value if kept else None for value, kept in zip(column, keep, strict=True)], dtype=column.dtype)


def _one_after_another(first: Vocabulary, second: Vocabulary) -> Vocabulary:
    """Join two sides for decoding only, since an id may be on both."""
    ids = first.ids + second.ids
    if first.names is None and second.names is None:
        return Vocabulary(ids)
    return Vocabulary(ids, (first.names or (None,) * len(first)) + (second.names or (None,) * len(second)))
