"""The base class of set models: `fit`, and the queries that answer with lists."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self, Unpack

import numpy as np
import polars as pl

from thali.baskets.fit.corpus import Corpus, open_baskets
from thali.baskets.fit.joint.counting import count_joint
from thali.baskets.inference import SetInference
from thali.baskets.queries.completion import complete, log_lifts
from thali.baskets.queries.similarity import short_vectors
from thali.baskets.record.completion import Completion
from thali.baskets.record.sets import Distribution, SetRecord
from thali.baskets.relations import ItemRelations
from thali.data.baskets import read_baskets
from thali.data.carts import read_carts
from thali.data.containers import Baskets
from thali.data.features import Features
from thali.data.files import PathLike
from thali.data.ids import Id, Ids, Unknown, Vocabulary
from thali.data.items import SideTable
from thali.data.side import read_side_tables
from thali.engine.snapshots import as_numbers
from thali.errors import InputError, collect_notes, option
from thali.features.relations.counts import BasketCounts
from thali.features.relations.trend import Trend
from thali.model.run import Run
from thali.model.settings import check_settings, check_value
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.selection.options import BatchArguments, ListArguments, list_query
from thali.selection.variety import Variety

_LEAST_LOG_LIFT = 0.05  # an explanation's item raises the probability by at least 5%


@dataclass(kw_only=True, eq=False)
class SetModel(SetInference, ItemRelations):
    """A distribution over sets of items. A subclass supplies `_train`.

    An item that is in neither the training data nor the item table raises UnknownIdError where it is the whole
    question, unless `unknown="fallback"`; elsewhere it is left out with a warning.
    """

    _is_distributed: ClassVar[bool] = False
    _has_joint: ClassVar[bool] = False  # whether whole baskets follow joint counts, and not what `_train` returns

    def fit(
        self,
        data: Any,
        *,
        item_features: Any = None,
        categorical: Any = (),
        new_items: bool = False,
        checkpoint: PathLike | None = None,
        cluster: str | None = None,
    ) -> Self:
        """Learn from anything that `thali.read_baskets` takes, or its result.

        `item_features` is a table whose first column is the item, and `categorical` names its columns whose numbers
        are codes. It serves the rules of lists, `substitutes` and `diversity`. An item that only the table lists
        borrows from those like it, and lists hold it if `candidates` names it or with `new_items=True`. A fit that is
        given a `checkpoint` path resumes from it. `cluster` is "local" or a Ray address.
        """
        if cluster is not None and not self._is_distributed:
            raise InputError(f"{type(self).__name__} fits on one machine only. BasketModel fits on a cluster.")
        check_settings(self)
        check_value("new_items", new_items, bool)
        if new_items and item_features is None:
            problem = (
                f"{option('new_items')} lists what only the item table has, so it needs {option('item_features')}."
            )
            raise InputError(problem, argument="new_items")
        data = read_baskets(data) if cluster is None else data

        def train(run: Run) -> SetRecord:
            items, corpus = source.items, source.corpus(run)
            with corpus.beside() as later:
                vectors = later("Finding substitutes", lambda: short_vectors(corpus.relations, run.seed))
                joint = later("Segmenting baskets", lambda: count_joint(corpus)) if self._has_joint else None
                distribution, completion = self._learn(corpus, items, table, vectors, run)
            times = times_of(data) if isinstance(data, Baskets) else None
            trend = None if times is None else Trend.of(data.sets, len(items), times)
            variety = Variety.of(vectors(), Features.of(table), items)
            counts = BasketCounts(corpus.pair_counts, trend, corpus.relations)
            return SetRecord(
                items,
                distribution,
                counts,
                variety,
                source.seen,
                completion,
                bool(new_items),
                joint() if joint else None,
            )

        with open_baskets(data, cluster) as source:
            with collect_notes() as notes:
                (table,) = read_side_tables({"item_features": (item_features, source.items)}, categorical)
            return self._fit(train, source.reading.noting(notes, item_features), source.inputs, checkpoint, items=table)

    def _train(self, corpus: Corpus, run: Run) -> Distribution:
        raise NotImplementedError

    def _learn(
        self, corpus: Corpus, items: Vocabulary, table: SideTable | None, vectors: Callable[[], Array], run: Run
    ) -> tuple[Distribution, Completion | None]:
        """Return the distribution, and any second stage of completion."""
        return self._train(corpus, run), None

    def _has_seen(self, baskets: Baskets) -> Array:
        """Mark the baskets that the model has learned from: the same items under the same id or full timestamp."""
        return self._record.seen.matches(baskets)[1]

    @list_query
    def complete(self, basket: Ids, *, unknown: Unknown = "error", **arguments: Unpack[ListArguments]) -> pl.DataFrame:
        """Return the items most likely to complete a basket: item, probability.

        The probabilities of all items outside the basket add up to 1. An empty basket gets the likeliest first items.
        """
        options = self._catalogue.scope(arguments)[0]
        lists = complete(Rows.one(self._cart(basket, unknown)), options, self._completer, self._catalogue)
        return self._catalogue.frame(lists.indices, probability=np.exp(lists.data, dtype=np.float64))

    @list_query
    def complete_many(
        self, baskets: Any, *, cluster: str | None = None, **arguments: Unpack[BatchArguments]
    ) -> pl.DataFrame:
        """Complete each of many baskets: basket (its id, else its position), rank, item, probability."""
        catalogue = self._catalogue
        options, listed = catalogue.scope(arguments)
        contexts, ids = read_carts(baskets, catalogue.items)
        options = options.barring(arguments.get("exclude_pairs"), ids, listed)
        lists = complete(contexts, options, self._completer, catalogue, self.n_jobs, cluster)
        leading = {"basket": ids.gather(lists.owners().astype(np.uint32)), "rank": lists.places() + 1}
        return catalogue.frame(lists.indices, leading, probability=np.exp(lists.data, dtype=np.float64))

    @list_query
    def explain(
        self, basket: Ids, item: Id, *, unknown: Unknown = "error", **arguments: Unpack[ListArguments]
    ) -> pl.DataFrame:
        """Return the items of a basket that lead to `item`: item, score.

        The score is the logarithm of how much likelier that one item makes it. The list is empty if none does.
        """
        catalogue = self._catalogue
        cart, subject = self._cart(basket, unknown), catalogue.subject(item, unknown)
        cart = cart[~np.isin(cart, subject)]
        options = catalogue.scope(arguments, with_new=bool(cart.max(initial=0) >= catalogue.n_sold))[0]
        # A new item is explained, or explains, as its first content neighbour would.
        sold = np.append(cart, subject)
        if (borrowing := catalogue.borrowing(sold[sold >= catalogue.n_sold])) is not None:
            sold = borrowing.stand_ins(sold, catalogue.n_sold)
        if not len(subject) or sold[-1] < 0:
            return catalogue.frame(subject[:0], score=np.zeros(0))
        can_lead = (sold[:-1] >= 0) & (sold[:-1] != sold[-1])
        lifts = log_lifts(self._completer, catalogue.counts.sales, sold[:-1][can_lead], sold[-1])
        return catalogue.supported(Rows.one(cart[can_lead], lifts).where(lifts > _LEAST_LOG_LIFT), options)


def times_of(baskets: Baskets) -> Array | None:
    """Return each basket's time or, where a basket is a customer's whole history, that of each of its items."""
    times = baskets.time if baskets.entry_time is None else baskets.entry_time
    return None if times is None else as_numbers(times)
