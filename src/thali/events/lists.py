"""An event model's lists for people: `recommend`, `recommend_for`, `trending`, `rank` and `explain`."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import polars as pl

from thali.data.ids import Id, Ids, Unknown, as_list, id_series, is_one, spelling
from thali.engine.candidates import Candidates
from thali.engine.explanations import reasons_for
from thali.engine.pipeline import BLOCK
from thali.errors import InputError, blaming
from thali.events.base import EventBase, require_one, spelled_like
from thali.events.queries.lists import Repeats, lists_of
from thali.events.queries.ranking import listed_items, log_chances_of
from thali.events.queries.scoring import Scorer
from thali.numerics.arrays import single
from thali.numerics.rows import Rows
from thali.selection.batches import in_batches
from thali.selection.lists import pick_among
from thali.selection.options import BatchArguments, ListArguments, list_query

_STRANGER = np.array([-1])


@dataclass(kw_only=True, eq=False)
class EventLists(EventBase):
    @list_query
    def recommend(
        self,
        users: Ids,
        *,
        repeats: Repeats = "mix",
        cart: Ids = (),
        at: Any = None,
        context: dict[str, Any] | None = None,
        history: Any = None,
        cooldown: Any = None,
        explore: float = 0.0,
        unknown: Unknown = "error",
        cluster: str | None = None,
        **arguments: Unpack[BatchArguments],
    ) -> pl.DataFrame:
        """Return what one user, or each of many, takes next: user, rank, item, probability.

        `probability` is the chance that the item is in the user's next basket or event. `repeats` is "never" for items
        that are new to them, and "only" for those they have had. `cart` is what one user has picked already, and
        `history` their events that the model lacks, such as this visit's. `at` is when the list is for: by default, the
        model's last time. `context` maps the visit's columns to values. `cooldown`, such as "7d", leaves out what they
        had within that time. `explore` is the share of the places that goes to items too new to judge, marked in a
        column `explored`. An unknown user in a batch gets what is trending.
        """
        users = users if is_one(users) else as_list(users)
        people = self._people(users, unknown, "given what is trending" if history is None else "known by the history")
        options = self._options(arguments).barring(arguments.get("exclude_pairs"), users, self._record.inventory.items)
        visit = self._visit(context=context, history=history, at=at, cart=cart)
        require_one("cart", len(people) * bool(len(visit.cart)))
        require_one("history", len(people) * (history is not None))
        query = self._query(visit, options, arguments, repeats=repeats, cooldown=cooldown, explore=explore)
        lists = in_batches(lists_of, people, options, query, size=BLOCK, n_jobs=self.n_jobs, cluster=cluster)
        owners = self._user_column(users, people, lists.owners())
        return pl.DataFrame({"user": owners, "rank": lists.places() + 1, **self._chances(lists)})

    @list_query
    def recommend_for(
        self,
        history: Any,
        *,
        repeats: Repeats = "mix",
        cart: Ids = (),
        context: dict[str, Any] | None = None,
        cooldown: Any = None,
        explore: float = 0.0,
        unknown: Unknown = "error",
        **arguments: Unpack[ListArguments],
    ) -> pl.DataFrame:
        """Return what someone new takes next: item, probability.

        `history` is a list of items, oldest first, or a table of that person's events. `context` may hold the user
        table's columns too. The rest is as for `recommend`.
        """
        options, visit = (
            self._options(arguments),
            self._visit(context=context, history=history, cart=cart, unknown=unknown),
        )
        query = self._query(visit, options, arguments, repeats=repeats, cooldown=cooldown, explore=explore)
        return pl.DataFrame(self._chances(lists_of(_STRANGER, options, query)))

    @list_query
    def trending(
        self,
        *,
        context: dict[str, Any] | None = None,
        at: Any = None,
        explore: float = 0.0,
        **arguments: Unpack[ListArguments],
    ) -> pl.DataFrame:
        """Return what is taken most now, by its chance of being in a stranger's next step: item, probability.

        `context` may hold the columns of the visit and of the user table. For a time `at` well past the log's end, the
        trends are those of that season in earlier years, if the log has any.
        """
        options = self._options(arguments)
        query = self._query(self._visit(context=context, at=at), options, arguments, explore=explore)
        return pl.DataFrame(self._chances(lists_of(_STRANGER, options, query)))

    def rank(
        self, user: Id | None, items: Any, *, context: dict[str, Any] | None = None, history: Any = None, at: Any = None
    ) -> pl.DataFrame:
        """Order the given items, such as search results, and drop none: item, probability.

        `items` is a list, or a table with `item` and the numbers that the fit's impressions had. After a fit with
        impressions, `probability` is the chance of a click if the item is shown first; otherwise it is as in
        `recommend`. An unknown user, or None, is a stranger.
        """
        record, known = self._record, self._record.inventory.items
        visit, slate = self._visit(context=context, history=history, at=at), record.learned.slate
        with blaming("items"):
            ids, numbers = listed_items(items, slate.labels if slate else ())
            if "" in map(spelling, ids):
                raise InputError("One of the items to rank has no id.")
            positions = known.encode(ids)
        logs = log_chances_of(record, visit.requests(record.log, self._person(user)), positions, numbers, visit.at)
        order = np.argsort(-logs, kind="stable")
        figures = {"probability": np.exp(logs[order], dtype=np.float64)}
        if (positions >= 0).all():
            return pl.DataFrame(self._listed(positions[order], **figures))
        pairs = [(ids[place], int(positions[place])) for place in order]
        columns = {
            "item": id_series("item", [known.ids[at] if at >= 0 else spelled_like(known, one) for one, at in pairs])
        }
        names = known.names and pl.Series([known.names[at] if at >= 0 else None for _, at in pairs], dtype=pl.String)
        return pl.DataFrame(columns | figures | ({} if known.names is None else {"name": names}))

    @list_query
    def explain(
        self,
        user: Id,
        item: Id,
        *,
        context: dict[str, Any] | None = None,
        history: Any = None,
        unknown: Unknown = "error",
        **arguments: Unpack[ListArguments],
    ) -> pl.DataFrame:
        """Return what speaks for this item in the user's list, in words for a shopper: reason, item, score.

        `item` is the one in their history that a reason rests on, if any, and the list options choose among those.
        `score` is what the reason adds to the log-odds.
        """
        record, items, options = self._record, self._record.inventory.items, self._options(arguments, explores=True)
        person = (
            self._person(user)
            if unknown == "fallback" and user is None
            else self._people(user, unknown, "explained as for a stranger")
        )
        require_one("user", len(person))
        with blaming("item"):
            target = items.resolve_one(item, "item", unknown, "nothing to explain")
        requests = self._visit(context=context, history=history).requests(record.log, person)
        candidate = Candidates.given(requests, Rows.one(np.array([target])))
        reasons = reasons_for(Scorer.of(record).engine, candidate) if target >= 0 else []
        named = [reason for reason in reasons if reason.item >= 0]
        scored = Rows.one(
            np.array([reason.item for reason in named], np.int32), single(np.log([reason.score for reason in named]))
        )
        chosen = {-1, *pick_among(scored, options, self._variety(options)).indices.tolist()}
        reasons = [reason for reason in reasons if reason.item in chosen][: int(arguments.get("n", 10))]
        sources = [reason.item for reason in reasons]
        ids, names = (
            [values[at] if values and at >= 0 else None for at in sources] for values in (items.ids, items.names)
        )
        texts = [
            reason.text.replace("{}", str(name or one)) if reason.item >= 0 else reason.text
            for reason, one, name in zip(reasons, ids, names, strict=True)
        ]
        columns = {
            "reason": pl.Series(texts, dtype=pl.String),
            "item": pl.Series(ids, dtype=items.decode(np.arange(0)).dtype),
            "score": pl.Series([reason.score for reason in reasons], dtype=pl.Float64),
        }
        return pl.DataFrame(columns if items.names is None else columns | {"name": pl.Series(names, dtype=pl.String)})
