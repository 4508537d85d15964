"""The variant `"model": "popular"`: what a shop would show with no recommender, under the same list options."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from thali.data.ids import Vocabulary, as_list
from thali.engine.snapshots import as_numbers
from thali.events import EventModel
from thali.events.queries.lists import barred_items
from thali.live.known import catalogue
from thali.live.limits import DAY, HOUR
from thali.live.variants import layered
from thali.numerics.arrays import Array
from thali.selection.lists import pick
from thali.selection.options import ListArguments, ListOptions
from thali.selection.variety import Variety

_RECENT_SECONDS = 30 * DAY


@dataclass(frozen=True)
class Bestsellers:
    items: Vocabulary
    shares: Array  # of the goal events of the last 30 days; older ones break ties
    variety: Variety
    counted_at: float

    @classmethod
    def of(cls, model: EventModel) -> Self:
        log, items = model._events(), model._ids["items"]
        weights = model._is_goal(log).astype(np.float64)
        if model._now is not None and log.time is not None:
            weights[as_numbers(log.time) < model._now - _RECENT_SECONDS] *= 0.5 / len(log)
        counts = np.zeros(len(items) + 1)
        counts[log.items.positions_in(items)] = np.bincount(log.item, weights, len(log.items))
        shares = counts[:-1] / max(counts.sum(), 1)
        return cls(items, shares, Variety.of(np.zeros((len(items), 1), np.float32)), time.monotonic())

    @property
    def is_stale(self) -> bool:
        return time.monotonic() - self.counted_at > HOUR

    def answer(self, model: EventModel, query: str, arguments: Mapping[str, Any]) -> pl.DataFrame:
        """Give the columns that the model's own query would."""
        if query == "rank":
            ranked = model.rank(**arguments)
            shares = np.append(self.shares, 0.0)[self.items.encode(ranked["item"])]
            return ranked.with_columns(probability=shares).sort("probability", "item", descending=[True, False])
        if query == "page":
            return self._page(model, arguments)
        own = [*as_list(arguments.get("cart") or ()), *as_list(arguments.get("item", arguments.get("items", ())))]
        best = self._best(model, arguments, self.items.encode(own))
        if query == "together":  # with none of its figures, which are about pairs
            blank = model.together(arguments["items"], n=0).clear(len(best))
            pairs = {
                "item": self.items.decode(self.items.encode(own).repeat(len(best))),
                "partner": self.items.decode(best),
            }
            return blank.with_columns(rank=np.arange(1, len(best) + 1), **pairs, **self.items.name_column(best))
        columns = self._columns(best, "score" if "item" in arguments else "probability")
        if query == "recommend":
            (user,) = as_list(arguments["users"])
            echoed = model._user_column([user], model._person(user), np.zeros(len(best), np.int64))
            columns = {"user": echoed, "rank": np.arange(1, len(best) + 1), **columns}
        return pl.DataFrame(columns)

    def _page(self, model: EventModel, arguments: Mapping[str, Any]) -> pl.DataFrame:
        """Keep the rows that the site has laid out, and their rules. Only their items differ."""
        taken, frames = np.zeros(0, np.int32), []
        for row in arguments.get("rows") or [{"title": "Best sellers"}]:
            best = self._best(model, layered(arguments, row), np.append(taken, self.items.encode(row.get("item", ()))))
            title = pl.Series([row.get("title") or row.get("query")] * len(best), dtype=pl.String)
            frames.append(
                pl.DataFrame({"row": title, "rank": np.arange(1, len(best) + 1), **self._columns(best, "score")})
            )
            taken = np.append(taken, best)
        return pl.concat(frames)

    def _best(self, model: EventModel, arguments: Mapping[str, Any], barred: Array) -> Array:
        given: Any = {name: value for name, value in arguments.items() if name in ListArguments.__annotations__}
        options = ListOptions.of(self.items, model._table(), given)
        scores = np.log(self.shares + 1e-30)
        barred = np.append(barred, self.items.encode(_not_for_them(model, arguments)))
        scores[barred[barred >= 0]] = -np.inf
        return pick(scores[None], options, self.variety).indices

    def _columns(self, best: Array, figure: str) -> dict[str, Any]:
        return {"item": self.items.decode(best), figure: self.shares[best], **self.items.name_column(best)}


def _not_for_them(model: EventModel, arguments: Mapping[str, Any]) -> list[Any]:
    """Return the items that `exclude_pairs`, `cooldown` and `repeats="never"` keep from a request's user."""
    user = next(iter(as_list(arguments.get("users", [arguments.get("user")]))))
    rules = {name: arguments[name] for name in ("repeats", "cooldown") if arguments.get(name) is not None}
    if not rules and arguments.get("exclude_pairs") is None:
        return []
    visit, items = model._visit(history=arguments.get("history")), catalogue(model)
    options = model._options({}).barring(arguments.get("exclude_pairs"), user, items)
    requests = visit.requests(model._record.log, model._person(user))
    barred = barred_items(requests, options, model._query(visit, options, {}, **rules))
    return [] if barred is None else items.decode(barred.indices).to_list()
