"""An event model's answers about an item: like items, partners, substitutes and its audience."""

from dataclasses import dataclass
from typing import Unpack

import numpy as np
import polars as pl

from thali.data.ids import Id, Ids, Unknown
from thali.events.base import EventBase
from thali.events.queries.audience import audience_of
from thali.events.queries.lists import Repeats
from thali.events.queries.relations import catalogue_of
from thali.events.queries.similarity import similarities, unit_vectors
from thali.events.record import SOLD
from thali.features.relations.substitutes import substitutes
from thali.features.relations.together import together
from thali.model.settings import check_value
from thali.numerics.threads import Workers
from thali.selection.lists import pick, pick_among
from thali.selection.options import BatchArguments, ListArguments, ListOptions, list_query
from thali.selection.variety import Variety


@dataclass(kw_only=True, eq=False)
class EventItems(EventBase):
    @list_query
    def similar(self, item: Id, *, unknown: Unknown = "error", **arguments: Unpack[ListArguments]) -> pl.DataFrame:
        """Return the items that the same people take, in the same baskets and order: item, score.

        `score` is a cosine, shrunk for an item that few have taken. Such an item goes mostly by its content, if the
        model has an item table or names. The fallback is what is taken most now.
        """
        record, options = self._record, self._options(arguments)
        position = record.inventory.items.resolve_one(item, "item", unknown, "given what is taken most now")
        best = pick(similarities(record, position)[None], options, self._variety(options), linear=True)
        return pl.DataFrame(self._listed(best.indices, score=best.data.astype(np.float64)))

    @list_query
    def together(
        self, items: Ids | None = None, *, unknown: Unknown = "error", **arguments: Unpack[BatchArguments]
    ) -> pl.DataFrame:
        """Return what is bought with some items, or all: item, rank, partner, baskets, support, confidence, lift.

        It is as on a basket model, over the baskets of goal events. In a log with no baskets, a user's items are one.
        """
        return together(catalogue_of(self._record, self._table()), items, unknown, arguments, self.n_jobs)

    @list_query
    def substitutes(self, item: Id, *, unknown: Unknown = "error", **arguments: Unpack[ListArguments]) -> pl.DataFrame:
        """Return what could be offered in place of `item`, as a basket model does: item, score (0 to 1)."""
        return substitutes(catalogue_of(self._record, self._table()), item, unknown, arguments)

    def item_vectors(self) -> pl.DataFrame:
        """Return a unit vector for each item, whose cosines rank nearly as `similar` does: item, vector."""
        sold = np.flatnonzero(self._record.inventory.status == SOLD)
        return pl.DataFrame(self._listed(sold, vector=pl.Series(unit_vectors(self._record, sold))))

    @list_query
    def audience(self, item: Id, *, repeats: Repeats = "mix", **arguments: Unpack[ListArguments]) -> pl.DataFrame:
        """Return the users who are likeliest to take an item: user, probability.

        Where times show who comes back, `probability` is the chance that they take it within the coming period, whose
        length `info` gives. Otherwise it is the chance for their next basket or event. Here the list options are about
        users: `candidates` and `exclude` name some, and the rules read the user table.
        """
        record, (users, people) = self._record, self._record.log.users.present
        check_value("repeats", repeats, Repeats)
        position = record.inventory.items.require(item, "item")
        options = ListOptions.of(users, self._table("users"), arguments, noun="user")
        allowed = np.arange(len(users)) if options.allowed is None else np.flatnonzero(options.allowed)
        depth = len(allowed) if options.quotas is not None else options.n
        with Workers(self.n_jobs) as workers:
            scored = audience_of(record, position, people[allowed], depth, repeats, workers)
        scored = type(scored)(scored.starts, allowed[scored.indices].astype(np.int32), scored.data)
        best = pick_among(scored, options, Variety.of(np.zeros((len(users) * bool(options.diversity), 1), np.float32)))
        return pl.DataFrame({"user": users.decode(best.indices), "probability": np.exp(best.data, dtype=np.float64)})
