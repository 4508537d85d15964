"""The base class of set models: `fit`, and the queries that answer with lists."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self, Unpack

import numpy as np
import polars as pl

from thali.baskets.completing import complete, log_lifts
from thali.baskets.corpus import Corpus, open_baskets
from thali.baskets.counts.relations import Relations
from thali.baskets.fitted import Distribution, SetRecord
from thali.baskets.inference.queries import SetInference
from thali.data.carts import read_carts
from thali.data.features import Features
from thali.data.files import PathLike
from thali.data.ids import Id, Ids, Unknown
from thali.data.side import read_side_tables
from thali.errors import InputError, blaming, collect_notes
from thali.model.run import Run
from thali.model.settings import check_settings
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.selection.lists import pick, pick_among
from thali.selection.options import BatchArguments, ListArguments, ListOptions, list_query
from thali.selection.variety import Variety

_LEAST_LOG_LIFT = 0.05  # an explanation's item raises the probability by at least 5%


@dataclass(kw_only=True, eq=False)
class SetModel(SetInference):
    """A distribution over sets of items. A subclass supplies `_train`.

    An item that was not in the training data raises UnknownIdError where it is the whole question, unless
    `unknown="fallback"`; elsewhere it is left out with a warning.
    """

    _is_distributed: ClassVar[bool] = False

    def fit(
        self,
        data: Any,
        *,
        item_features: Any = None,
        categorical: Any = (),
        checkpoint: PathLike | None = None,
        cluster: str | None = None,
    ) -> Self:
        """Learn from anything that `thali.read_baskets` takes, or its result.

        `item_features` is a table whose first column is the item; its categories sharpen `diversity`, and
        `categorical` names the columns whose numbers are codes. A fit that is given a `checkpoint` path resumes from
        it. `cluster` is "local" or a Ray address.
        """
        if cluster is not None and not self._is_distributed:
            raise InputError(f"{type(self).__name__} fits on one machine only. BasketModel fits on a cluster.")
        check_settings(self)

        def train(run: Run) -> SetRecord:
            items, corpus = source.items, source.corpus(run)
            distribution = self._train(corpus, run)
            relations = Relations.of(corpus, run)
            return SetRecord(
                items, distribution, relations, Variety.of(relations.vectors(run.seed), Features.of(table), items)
            )

        with open_baskets(data, cluster) as source:
            with collect_notes() as notes:
                (table,) = read_side_tables({"item_features": (item_features, source.items)}, categorical)
            return self._fit(train, source.reading.noting(notes, item_features), source.inputs, checkpoint, items=table)

    def _train(self, corpus: Corpus, run: Run) -> Distribution:
        raise NotImplementedError

    @list_query
    def complete(self, basket: Ids, *, unknown: Unknown = "error", **arguments: Unpack[ListArguments]) -> pl.DataFrame:
        """Return the items most likely to complete a basket: item, probability.

        The probabilities of all items outside the basket add up to 1. An empty basket gets the likeliest first items.
        """
        record = self._record
        options = self._options(arguments)
        context = self._context(basket, unknown)
        lists = complete(Rows.one(context), options, record)
        return self._lists(lists, "probability")

    @list_query
    def complete_many(
        self, baskets: Any, *, cluster: str | None = None, **arguments: Unpack[BatchArguments]
    ) -> pl.DataFrame:
        """Complete each of many baskets: basket (its id, else its position), rank, item, probability."""
        record = self._record
        options = self._options(arguments)
        contexts, ids = read_carts(baskets, record.items)
        options = options.barring(arguments.get("exclude_pairs"), ids, record.items)
        lists = complete(contexts, options, record, self.n_jobs, cluster)
        return self._lists(
            lists, "probability", basket=ids.gather(lists.owners().astype(np.uint32)), rank=lists.places() + 1
        )

    @list_query
    def substitutes(self, item: Id, *, unknown: Unknown = "error", **arguments: Unpack[ListArguments]) -> pl.DataFrame:
        """Return the items that keep the same company as `item` but are rarely beside it: item, score (0 to 1).

        The list holds only what the evidence supports, and may be empty.
        """
        options = self._options(arguments)
        return self._supported(self._record.relations.substitutes.take(self._subject(item, unknown)), options)

    @list_query
    def complements(self, item: Id, *, unknown: Unknown = "error", **arguments: Unpack[ListArguments]) -> pl.DataFrame:
        """Return the items that share more baskets with `item` than chance explains: item, score.

        The score is in standard deviations. The list holds only what the evidence supports, and may be empty.
        """
        options = self._options(arguments)
        return self._supported(self._record.relations.complements.take(self._subject(item, unknown)), options)

    @list_query
    def similar(self, item: Id, *, unknown: Unknown = "error", **arguments: Unpack[ListArguments]) -> pl.DataFrame:
        """Return the items whose company is most like that of `item`: item, score (0 to 1).

        The fallback for an unknown item is the most popular ones, scored by their share of all purchases.
        """
        record = self._record
        options = self._options(arguments)
        subject, counts = self._subject(item, unknown), record.relations.counts
        scores = record.relations.similarities(subject[0]) if len(subject) else counts / counts.sum()
        # Among items with no company in common, the popular come first.
        logs = np.log(np.maximum(scores, counts * np.float32(1e-30)))
        logs[subject] = -np.inf
        chosen = pick(logs[None], options, record.variety).indices
        return self._frame(chosen, score=scores[chosen])

    @list_query
    def explain(
        self, basket: Ids, item: Id, *, unknown: Unknown = "error", **arguments: Unpack[ListArguments]
    ) -> pl.DataFrame:
        """Return the items of a basket that lead to `item`: item, score.

        The score is the logarithm of how much likelier that one item makes it. The list is empty if none does.
        """
        options = self._options(arguments)
        context, subject = self._context(basket, unknown), self._subject(item, unknown)
        if not len(subject):
            return self._frame(subject, score=np.zeros(0))
        context = context[context != subject[0]]
        lifts = log_lifts(self._record, context, subject[0])
        return self._supported(Rows.one(context, lifts).where(lifts > _LEAST_LOG_LIFT), options)

    def _options(self, arguments: ListArguments) -> ListOptions:
        return ListOptions.of(self._record.items, self._table(), arguments)

    def _subject(self, item: Id, unknown: Unknown) -> Array:
        """Return the position of the item that a query is about, or none if it is unknown and that is allowed."""
        with blaming("item"):
            position = self._record.items.resolve_one(item, "item", unknown, "answered with a fallback")
        return np.array([position] * (position >= 0), np.int32)

    def _supported(self, shortlist: Rows, options: ListOptions) -> pl.DataFrame:
        """Pick from at most one row of items with positive scores."""
        logs = Rows(shortlist.starts, shortlist.indices, np.log(shortlist.data))
        return self._lists(pick_among(logs, options, self._record.variety), "score")

    def _lists(self, lists: Rows, measure: str, **leading: Any) -> pl.DataFrame:
        """Show lists whose values are the logarithms of a measure."""
        return self._frame(lists.indices, leading, **{measure: np.exp(lists.data, dtype=np.float64)})

    def _frame(self, positions: Array, leading: dict[str, Any] | None = None, **measures: Array) -> pl.DataFrame:
        items = self._record.items
        numbers = {name: values.astype(np.float64, copy=False) for name, values in measures.items()}
        return pl.DataFrame(
            {**(leading or {}), "item": items.decode(positions), **numbers, **items.name_column(positions)}
        )
