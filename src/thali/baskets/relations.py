"""The queries about how one item relates to others. Every set model answers them alike."""

from dataclasses import dataclass
from typing import Unpack

import numpy as np
import polars as pl

from thali.baskets.ids import SetIds
from thali.baskets.queries.relations import similarities
from thali.data.ids import Id, Unknown
from thali.selection.lists import pick
from thali.selection.options import ListArguments, list_query


@dataclass(kw_only=True, eq=False)
class ItemRelations(SetIds):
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
        scores = similarities(record.relations, subject[0]) if len(subject) else counts / counts.sum()
        # Among items with no company in common, the popular come first.
        logs = np.log(np.maximum(scores, counts * np.float32(1e-30)))
        logs[subject] = -np.inf
        chosen = pick(logs[None], options, record.variety).indices
        return self._frame(chosen, score=scores[chosen])
