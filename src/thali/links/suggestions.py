"""The queries about pairs of nodes: scores, suggestions and reasons. Ids end here."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Unpack

import numpy as np
import polars as pl

from thali.data.ids import Id, Ids, Unknown, Vocabulary, as_list, is_one
from thali.errors import InputError, blaming, counted, examples, option
from thali.links.queries.growth import with_newcomer
from thali.links.queries.lists import pair_scores, suggestions
from thali.links.queries.reasons import feature_reasons, node_reasons, strongest
from thali.links.record.graph import IN, OUT
from thali.links.record.model import LinkRecord
from thali.links.record.sides import NodeRange, SideName
from thali.model.base import Model
from thali.model.settings import check_value
from thali.numerics.arrays import Array
from thali.numerics.threads import Workers
from thali.selection.options import BatchArguments, ListArguments, ListOptions, list_query


@dataclass(kw_only=True, eq=False)
class LinkQueries(Model[LinkRecord]):
    _record_type: ClassVar[Any] = LinkRecord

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
        neighbour `node`; a "reverse link" from the target; a `node`, the source or a neighbour of it, that is "similar"
        to the target in content; or a "feature", numbered as in `features()`.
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
        reasons, nodes, weights = node_reasons(record, first, second)
        pair = sorted((first, second)) if record.graph.bipartite else (first, second)
        features, support = feature_reasons(record, pair[0], pair[1], kind)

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


def _reusable(ids: Ids) -> Ids:
    return list(ids) if isinstance(ids, Iterator) else ids


def _only(column: pl.Series, keep: Array) -> pl.Series:
    """Return the column with nulls where `keep` is false."""
    return pl.Series([value if kept else None for value, kept in zip(column, keep, strict=True)], dtype=column.dtype)
