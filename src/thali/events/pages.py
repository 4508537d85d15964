"""A page: several lists in one call, with no item twice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack, cast

import numpy as np
import polars as pl

from thali.data.ids import Id, as_list
from thali.errors import InputError, blaming, examples, shown
from thali.events.features.habits import Habits
from thali.events.features.requests import Requests
from thali.events.items import EventItems
from thali.events.lists import EventLists
from thali.events.queries.asking import Visit
from thali.events.queries.lists import lists_of
from thali.events.queries.similarity import similarities
from thali.model.settings import check_value
from thali.numerics.arrays import Array, single
from thali.numerics.rows import Rows
from thali.selection.lists import pick, pick_among
from thali.selection.options import ListArguments, ListOptions, list_query

MOST_ROWS = 30
_OWN_KEYS = {
    "recommend": {"repeats", "cart", "cooldown", "explore"},
    "trending": {"explore"},
    "similar": {"item"},
    "together": {"item"},
    "substitutes": {"item"},
}
_PARTNERS = 200  # that a row of `together` or `substitutes` is picked from


@dataclass(kw_only=True, eq=False)
class EventPages(EventLists, EventItems):
    @list_query
    def page(
        self,
        user: Id | None,
        *,
        rows: Sequence[Mapping[str, Any]] | None = None,
        context: dict[str, Any] | None = None,
        history: Any = None,
        **arguments: Unpack[ListArguments],
    ) -> pl.DataFrame:
        """Return several lists, with no item twice: row, rank, item, score.

        Each of `rows` has a `query` ("recommend", "trending", "similar", "together" or "substitutes"), its arguments,
        and perhaps a `title`: `{"title": "Buy again", "query": "recommend", "repeats": "only", "n": 6}`. By default
        they are: buy again, new for you, because you had X, and trending. The page's own list options hold in each
        row, and `diversity` also looks at the rows above. An unknown user, or None, gets a stranger's page.
        """
        person, visit = self._person(user), self._visit(context=context, history=history)
        requests, n_items = visit.requests(self._record.log, person), self._record.log.n_items
        shared = self._options(arguments, explores=True).allowed
        with blaming("rows"):
            rows = self._usual_rows(requests) if rows is None else _checked(rows)
        found, above = [], np.zeros(0, np.int32)
        for row in rows:
            own = _joined_arguments(arguments, row)
            options = self._options(own, explores=arguments.get("candidates") is not None).within(shared)
            barred = np.append(above, requests.disliked.indices)
            options = replace(options.below(above, n_items), barred=Rows.one(barred.astype(np.int32)))
            found.append(self._row(row, person, visit, options, own, shared))
            above = np.append(above, found[-1].indices)
        lists = Rows.stacked([Rows.empty(0, np.float32), *(Rows.one(one.indices, one.data[:, 0]) for one in found)])
        titles = pl.Series([str(rows[at].get("title") or rows[at]["query"]) for at in lists.owners()], dtype=pl.String)
        figures: dict[str, Array] = {"score": lists.data.astype(np.float64)}
        if any(row.get("explore") for row in rows):
            figures["explored"] = np.concatenate([one.data[:, 1] for one in found]) > 0
        return pl.DataFrame({"row": titles, "rank": lists.places() + 1, **self._listed(lists.indices, **figures)})

    def _row(
        self,
        row: Mapping[str, Any],
        person: Array,
        visit: Visit,
        options: ListOptions,
        arguments: ListArguments,
        shared: Array | None,
    ) -> Rows:
        """Return one row's items, each with its score and whether it was explored."""
        record, name = self._record, row["query"]
        if name in ("recommend", "trending"):
            if name == "trending":
                visit = visit._replace(is_anonymous=True)
            visit = visit._replace(cart=self._visit(cart=row.get("cart")).cart)
            given = {key: row[key] for key in _OWN_KEYS[name] - {"cart"} if row.get(key) is not None}
            query = self._query(visit, options, arguments, **given)
            if query.exploration is not None:
                query = query._replace(exploration=query.exploration.within(shared))
            found = lists_of(person, options, query)
            logs, explored = found.data.T if found.data.ndim > 1 else (found.data, 0 * found.data)
            return Rows.one(found.indices, np.column_stack([np.exp(logs), explored]))
        items = record.inventory.items
        with blaming("rows"):
            subject = items.require(row["item"], "item")
        if name == "similar":
            found = pick(similarities(record, subject)[None], options, self._variety(options), linear=True)
            return Rows.one(found.indices, np.column_stack([found.data, 0 * found.data]))
        frame = getattr(self, name)(items.ids[subject], n=_PARTNERS + options.n + len(options.above))
        partners, scores = (
            frame[column] for column in (("partner", "confidence") if name == "together" else ("item", "score"))
        )
        positions = items.encode(partners.to_list())
        found = pick_among(
            Rows.one(positions, single(-np.log(2 + np.arange(len(positions))))), options, self._variety(options)
        )
        values = dict(zip(positions.tolist(), scores, strict=True))
        return Rows.one(found.indices, single([[values[at], 0] for at in found.indices.tolist()]).reshape(-1, 2))

    def _usual_rows(self, requests: Requests) -> list[Mapping[str, Any]]:
        record, own = self._record, requests.items.indices
        items, has_repeats = record.inventory.items, record.family(Habits).has_repeats
        had = {"exclude": items.decode(requests.had.indices).to_list()}
        trending = {"title": "Trending", "query": "trending", **({} if has_repeats else had)}
        if not len(own):
            return [trending]
        latest = int(np.append(requests.had.indices[:1], own[0])[0 if record.log.coding.is_shop else -1])
        name = (items.names and items.names[latest]) or items.ids[latest]
        return [
            *[{"title": "Buy again", "query": "recommend", "repeats": "only"}] * has_repeats,
            {"title": "New for you", "query": "recommend", "repeats": "never"},
            {"title": f"Because you had {name}", "query": "similar", "item": items.ids[latest], **had},
            trending,
        ]


def _checked(rows: Any) -> list[Mapping[str, Any]]:
    if not isinstance(rows, list | tuple) or not all(isinstance(row, Mapping) for row in rows):
        raise InputError(f"rows must be a list such as [{{'query': 'trending', 'n': 6}}], but got {shown(rows)}.")
    if len(rows) > MOST_ROWS:
        raise InputError(f"A page has at most {MOST_ROWS} rows, but got {len(rows):,}.")
    for at, row in enumerate(rows, 1):
        if not isinstance(query := row.get("query"), str) or query not in _OWN_KEYS:
            raise InputError(f"Row {at}'s query must be one of {examples(_OWN_KEYS, 9)}, but got {shown(query)}.")
        if others := sorted(
            map(str, row.keys() - {"title", "query", *_OWN_KEYS[query], *ListArguments.__annotations__})
        ):
            raise InputError(f"Row {at} has {examples(others)}, which {query} does not take.")
        if "item" in _OWN_KEYS[query] and row.get("item") is None:
            raise InputError(f"Row {at} needs an item for {query}.")
    return list(rows)


def _joined_arguments(page: ListArguments, row: Mapping[str, Any]) -> ListArguments:
    """A row's own options win over the page's, but for quotas and boosts, which both hold. Masks are joined later."""
    own = {key: value for key, value in row.items() if key in ListArguments.__annotations__ and value is not None}
    joined = {key: value for key, value in page.items() if key not in ("candidates", "exclude", "where")} | own
    if isinstance(theirs := page.get("at_most"), Mapping) and isinstance(ours := own.get("at_most"), Mapping):
        for most in ours.values():
            check_value("at_most", most, int, least=0)
        joined["at_most"] = {**theirs, **{key: min(most, theirs.get(key, most)) for key, most in ours.items()}}
    if page.get("boost") is not None and "boost" in own:
        boosts = (page["boost"], own["boost"])
        joined["boost"] = [
            one for boost in boosts for one in ([boost] if isinstance(boost, Mapping) else as_list(boost))
        ]
    return cast(ListArguments, joined)
