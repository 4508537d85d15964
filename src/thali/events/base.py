"""What every query of an event model needs: its ids in, and frames out."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from thali.data.containers import Events
from thali.data.ids import Id, Ids, Unknown, Vocabulary, as_list, id_series, is_one, spelling
from thali.data.reading import Like
from thali.errors import InputError, blaming, counted, option
from thali.events.features.popularity import Popularity
from thali.events.log.coding import ROLE_NAMES
from thali.events.log.export import as_events
from thali.events.log.history import GOAL
from thali.events.queries import asking
from thali.events.queries.asking import Visit
from thali.events.queries.exploration import Exploration
from thali.events.queries.lists import Query, Repeats
from thali.events.queries.scoring import Scorer
from thali.events.queries.similarity import variety_of
from thali.events.record import EventRecord
from thali.model.base import Model
from thali.model.settings import check_value
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.selection.options import ListArguments, ListOptions
from thali.selection.variety import NO_VARIETY, Variety


@dataclass(kw_only=True, eq=False)
class EventBase(Model[EventRecord]):
    _record_type: ClassVar[Any] = EventRecord

    @property
    def users_(self) -> tuple[Id, ...]:
        return self._record.log.users.present[0].ids

    @property
    def items_(self) -> tuple[Id, ...]:
        """The items that have had an event."""
        return self._record.inventory.sold.ids

    @property
    def kinds_(self) -> dict[str, str]:
        """The role of each kind of event: "goal", "interest", "negative" or "shown"."""
        coding = self._record.log.coding
        return {kind: ROLE_NAMES[role] for kind, role in zip(coding.kinds, coding.roles, strict=True) if kind}

    @property
    def _ids(self) -> dict[str, Vocabulary]:
        return {"users": self._record.log.users.present[0], "items": self._record.inventory.sold}

    def _like(self) -> Like:
        reading, users = self._account.reading, self._record.log.users
        # Listing the users who came since the fit takes a pass over all, and only their letter case could matter.
        ids = users.present[0] if reading.chosen.get("merge_case") else users.fitted
        return Like.with_sides(reading, ids, self._record.inventory.items)

    @property
    def _now(self) -> float | None:
        """The model's clock in seconds since 1970, if its log had dates."""
        log = self._record.log
        return log.clock.now if log.coding.is_dated and log.clock.period else None

    def _role_of(self, kind: Any) -> str:
        return ROLE_NAMES[self._record.log.coding.role_of(kind)]

    def _is_goal(self, log: Events) -> Array:
        if log.kinds is None or log.event is None:
            return np.ones(len(log), bool)
        return np.array([*(self._record.log.coding.role_of(kind) == GOAL for kind in log.kinds), True])[log.event]

    def _events(self) -> Events:
        """Return all the events that the model holds. Baskets have numbers in place of their ids."""
        return as_events(self._record.log, self._record.inventory.items, self._account.reading)

    def _people(self, users: Ids, unknown: Unknown, remedy: str) -> Array:
        """Return the person of one user or of each of many, or -1."""
        known, ids = self._record.log.users, as_list(users)
        people = known.people(ids)
        check_value("unknown", unknown, Unknown)
        if missing := [user for user, at in zip(ids, people.tolist(), strict=True) if at < 0]:
            if unknown == "error" and is_one(users):
                raise known.present[0].unknown_error(users, "user")
            Vocabulary(()).lookup(missing, "user", remedy)  # for its warning
        return people

    def _person(self, user: Id | None) -> Array:
        """Return one user's person, where anyone unknown is a stranger."""
        if not is_one(user):
            raise InputError("Expected one user, or None for a stranger.", argument="user")
        return self._record.log.users.people([user])

    def _user_column(self, users: Ids, people: Array, owners: Array) -> pl.Series:
        """Return a batch's id for each row of its results: the model's own where it knows it, else as it was given."""
        known = self._record.log.users
        pairs = zip(as_list(users), people.tolist(), strict=True)
        ids = [known.id_of(at) if at >= 0 else spelled_like(known.fitted, user) for user, at in pairs]
        if 0 < len(owners) <= 200:  # Polars would take longer to plan its gather
            return id_series("user", [ids[at] for at in owners.tolist()])
        return id_series("user", ids or known.fitted.ids[:1]).gather(owners)

    def _options(self, arguments: ListArguments, *, explores: bool = False) -> ListOptions:
        inventory = self._record.inventory
        listed = inventory.on_sale if explores else inventory.listed
        if len(rejected := self._record.family(Popularity).rejected):
            listed = np.ones(len(inventory.items), bool) if listed is None else listed.copy()
            listed[rejected] = False
        return ListOptions.of(inventory.items, self._table(), arguments, listed=listed)

    def _variety(self, options: ListOptions) -> Variety:
        return variety_of(self._record, self._table()) if options.diversity else NO_VARIETY

    def _visit(
        self,
        *,
        context: Any = None,
        history: Any = None,
        at: Any = None,
        cart: Ids | None = (),
        unknown: Unknown = "fallback",
    ) -> Visit:
        record, log = self._record, self._record.log
        moment, (codes, traits) = asking.moment(at, log), asking.context_of(context, log, self._table("users"))
        events = None if history is None else asking.history_of(history, self._read, record, unknown, moment)
        with blaming("cart"):
            if not (ids := as_list(() if cart is None else cart)):
                return Visit(moment, codes, traits, events)
            picked = record.inventory.items.lookup(ids, "item", "left out of the cart")
        return Visit(moment, codes, traits, events, picked[picked >= 0])

    def _query(
        self,
        visit: Visit,
        options: ListOptions,
        arguments: ListArguments,
        *,
        repeats: Repeats = "mix",
        cooldown: Any = None,
        explore: float = 0.0,
    ) -> Query:
        record, exploration = self._record, None
        check_value("repeats", repeats, Repeats)
        check_value("explore", explore, float, least=0, most=1)
        if explore:
            allowed = self._options(arguments, explores=True).allowed
            exploration = Exploration.of(record, float(explore), allowed, int(self.random_state))
        span = asking.span_of(cooldown, record.log)
        return Query(record.log, Scorer.of(record, visit.at), self._variety(options), visit, repeats, span, exploration)

    def _chances(self, lists: Rows) -> dict[str, Any]:
        if lists.data.ndim == 1:
            return self._listed(lists.indices, probability=np.exp(lists.data, dtype=np.float64))
        logs, explored = lists.data.T
        return self._listed(lists.indices, probability=np.exp(logs, dtype=np.float64), explored=explored > 0)

    def _listed(self, positions: Array, **figures: Any) -> dict[str, Any]:
        items = self._record.inventory.items
        return {"item": items.decode(positions), **figures, **items.name_column(positions)}


def require_one(name: str, count: int) -> None:
    if count > 1:
        raise InputError(f"{option(name)} is one user's, but got {counted(count, 'user')}.", argument=name)


def spelled_like(known: Vocabulary, unknown: Any) -> Id:
    """Give an unknown id the type of the known ones, if it can have it."""
    return known.adopted(Vocabulary((spelling(unknown),))).ids[0]
