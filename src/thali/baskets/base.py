"""The base class of set models: `fit`, and the queries that answer with lists."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self, Unpack

import numpy as np
import polars as pl

from thali.baskets.fit.corpus import Corpus, open_baskets
from thali.baskets.fit.relations.evidence import find_relations, item_vectors
from thali.baskets.inference import SetInference
from thali.baskets.queries.completion import complete, log_lifts
from thali.baskets.record.sets import Distribution, SetRecord
from thali.baskets.relations import ItemRelations
from thali.data.carts import read_carts
from thali.data.features import Features
from thali.data.files import PathLike
from thali.data.ids import Id, Ids, Unknown
from thali.data.side import read_side_tables
from thali.errors import InputError, collect_notes
from thali.model.run import Run
from thali.model.settings import check_settings
from thali.numerics.rows import Rows
from thali.selection.options import BatchArguments, ListArguments, list_query
from thali.selection.variety import Variety

_LEAST_LOG_LIFT = 0.05  # an explanation's item raises the probability by at least 5%


@dataclass(kw_only=True, eq=False)
class SetModel(SetInference, ItemRelations):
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
            relations = find_relations(corpus, run)
            variety = Variety.of(item_vectors(relations, run.seed), Features.of(table), items)
            return SetRecord(items, distribution, relations, variety)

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
