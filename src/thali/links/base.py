"""The base class of link models: `fit`, the communities, and changes with no refit."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
import polars as pl

from thali.data.files import PathLike
from thali.data.ids import Ids, Vocabulary, as_list, is_one
from thali.data.links import read_links
from thali.errors import blaming, collect_notes, warn
from thali.links.fit.inputs import GraphData
from thali.links.queries.changes import table_without, with_links, without_nodes
from thali.links.record.graph import Graph
from thali.links.record.model import LinkRecord
from thali.links.record.scorers import Scorer
from thali.links.record.sides import SideName
from thali.links.suggestions import LinkQueries
from thali.model.run import Run
from thali.model.settings import check_settings, check_value
from thali.numerics.arrays import Array
from thali.selection.variety import Variety

_BYTES_FOR_LINK, _BYTES_FOR_NODE = 100, 900  # at the peak of a fit
_ADDED = "links added since the fit"


@dataclass(kw_only=True, eq=False)
class LinkBase(LinkQueries):
    """A subclass turns the data into a Scorer, in `_learn`."""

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

        self._fit(train, links.reading.noting(notes, *tables), inputs.fingerprint(), checkpoint, **inputs.tables)
        self._fitted = self._with_record(self._record, latest=self._record.last_date)._fitted  # no stray date is last
        return self

    def _learn(self, inputs: GraphData, graph: Graph, run: Run) -> tuple[Scorer, Array]:
        """Return the scorer, and vectors that point the same way for like nodes."""
        raise NotImplementedError

    def features(self) -> pl.DataFrame:
        """Return the overlapping communities: node, side (if the graph is bipartite), feature, membership.

        Features come in order, each with its strongest members first. Memberships under 0.05 are left out.
        """
        record = self._record
        held = record.memberships()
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

        It takes what `fit` takes. The new links count at once, and in a dated graph they move its clock on. A contact
        that the model has, with the same ends and the same full timestamp, does not count again.
        """
        with blaming("new_links"):
            links = self._read(new_links)
            record = with_links(self._record, links) if len(links) else self._record
        added = record.n_links - self._record.n_links + int(self._account.facts.get(_ADDED, 0))
        latest = links if record.last_date is None else record.last_date
        facts: dict[str, Any] = {_ADDED: str(added)}
        return self._with_record(record, holds=record.size, latest=latest, **facts)

    def without(self, nodes: Ids, *, side: SideName | None = None) -> Self:
        """Return a new model that has forgotten these nodes: ids, names, links, contacts and rows of the side tables.

        In a bipartite graph, targets that only they had go too, unless the targets' table lists them. An id on both
        sides means the source, unless `side="target"`. Weights learned with their help stay until a refit.
        """
        check_value("side", side, SideName | None)
        record, tables = self._record, self._require_fit().tables
        every = reduce(Vocabulary.extended, [*self._ids.values(), *(table.ids for table in tables.values())])
        known = every if side is None else record.sides.named(side).ids
        with blaming("nodes"):
            found = known.resolve(nodes if is_one(nodes) else as_list(nodes), "node", "error", "nothing to forget")
        gone = known.take(np.unique(found[found >= 0]))
        first, targets = record.sides.named(side or "source"), record.sides.named("target")
        numbers = first.nodes(gone.positions_in(first.ids))
        numbers = np.where(numbers < 0, targets.nodes(gone.positions_in(targets.ids)), numbers)
        left = without_nodes(record, numbers[numbers >= 0], tables.get("items"))
        kept = {"sources": left.nodes, "items": left.targets or left.nodes}
        cleared = {
            name: table_without(table, gone.take(np.flatnonzero(gone.positions_in(kept[name]) < 0)), every)
            for name, table in tables.items()
        }
        return self._with_record(left, tables=cleared, holds=left.size, latest=left.last_date)


def _one_after_another(first: Vocabulary, second: Vocabulary) -> Vocabulary:
    """Join two sides for decoding only, since an id may be on both."""
    ids = first.ids + second.ids
    if first.names is None and second.names is None:
        return Vocabulary(ids)
    return Vocabulary(ids, (first.names or (None,) * len(first)) + (second.names or (None,) * len(second)))
