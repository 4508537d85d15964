"""`thali.EventModel`: its settings, its fit and its updates. The queries are in its base classes."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from thali.cluster.dataset import ParquetDataset, is_parquet
from thali.data.events import read_events
from thali.data.files import PathLike
from thali.data.ids import Id, Ids, Vocabulary, as_list, is_one, spelling
from thali.data.impressions import Impressions, read_impressions
from thali.data.items import SideTable
from thali.data.later import refuse_text
from thali.data.reading import Like, Reading
from thali.data.side import put_rows, read_side_tables
from thali.errors import InputError, blaming, collect_notes, counted, option
from thali.events import updates
from thali.events.base import spelled_like
from thali.events.fit.source import Source
from thali.events.fit.trainer import train
from thali.events.log.impressions import Slates
from thali.events.pages import EventPages
from thali.events.record import EventRecord
from thali.model.settings import check_settings, check_value


@dataclass(kw_only=True, eq=False)
class EventModel(EventPages):
    """What each person does next: repeat purchases, sequences, sessions, trends and plain implicit feedback.

    Each setting names a kind of event, or a list of kinds. `goal` is what to predict, such as "buy": by default, every
    kind of interest. `negative` kinds count against an item, and `shown` ones only say that it was on screen. By
    default those two are found by their usual names; `()` means none.
    """

    goal: Any = None
    negative: Any = None
    shown: Any = None

    def fit(
        self,
        data: Any,
        *,
        item_features: Any = None,
        user_features: Any = None,
        impressions: Any = None,
        categorical: Any = (),
        new_items: bool = False,
        checkpoint: PathLike | None = None,
        cluster: str | None = None,
    ) -> Self:
        """Learn from whatever `thali.read_events` takes or returns.

        `item_features` and `user_features` are tables with a column of the log's ids; `categorical` names their numeric
        columns that are codes. An item that only its table lists is recommended only where `candidates` names it,
        unless `new_items` is set. `impressions` is a table of what was shown: user, item, time, and perhaps impression,
        slot, clicked, the log's context and other numbers. `checkpoint` is a file from which a fit that was stopped
        resumes. `cluster` is "local" or a Ray address.
        """
        check_settings(self)
        check_value("new_items", new_items, bool)
        if new_items and item_features is None:
            problem = (
                f"{option('new_items')} lists what only the item table has, so it needs {option('item_features')}."
            )
            raise InputError(problem, argument="new_items")
        kinds = {"goal": self.goal, "negative": self.negative, "shown": self.shown}
        with ExitStack() as stack:
            if cluster is not None and (isinstance(data, ParquetDataset) or is_parquet(data)):
                from thali.cluster.connection import connect
                from thali.events.fit.cluster import read_on

                source, reading, shards = read_on(
                    stack.enter_context(connect(cluster)), data, kinds, lists_cold=bool(new_items)
                )
            else:
                log = read_events(data.path, **data.options) if isinstance(data, ParquetDataset) else read_events(data)
                with collect_notes() as notes:
                    source, shards = Source.read(log, kinds, lists_cold=bool(new_items)), []
                reading = log.reading.noting(notes)
                del log
            known_users, known_items = source.users.fitted, source.inventory.items
            with collect_notes() as notes:
                given = {"item_features": (item_features, known_items), "user_features": (user_features, known_users)}
                items, users = read_side_tables(given, categorical)
                if items is not None and reading.ignored:
                    items = items.without(Vocabulary(reading.ignored))
                source = source.with_tables(items, users)
                if impressions is not None:
                    with blaming("impressions"):
                        source = source.with_impressions(
                            _shown(impressions, Like.with_sides(reading, known_users, known_items))
                        )
            reading = reading.noting(notes, item_features, user_features, impressions)
            return self._fit_source(source, {"items": items, "users": users}, reading, checkpoint, cluster, shards)

    def updated(
        self, new_events: Any = None, *, impressions: Any = None, item_features: Any = None, user_features: Any = None
    ) -> Self:
        """Return a new model that has taken in more events, impressions or rows of its side tables, with no refit.

        They are read as the fit's were, and count at once: in histories, trends, pairs and click rates. An event that
        comes again counts once. Without times, events happen now. A table's rows are added, or replace those of their
        ids. This model stays as it is.
        """
        return self._updated(
            new_events, impressions=impressions, item_features=item_features, user_features=user_features, whole=True
        )

    def without(self, users: Ids) -> Self:
        """Return a new model with no trace of these users but in learned weights.

        Their ids, events, impressions and rows of the user table go, with the items that nobody else had. Every count,
        pair and item vector is made again without them, which takes about a quarter of a fit.
        """
        users = users if is_one(users) else as_list(users)
        self._people(users, "error", "nothing to forget")
        return self._unlinked(users)._purged()

    def _fit_source(
        self,
        source: Source,
        tables: dict[str, SideTable | None],
        reading: Reading,
        checkpoint: PathLike | None = None,
        cluster: str | None = None,
        shards: Sequence[Any] = (),
    ) -> Self:
        return self._fit(
            lambda run: train(source, tables, run, cluster, shards), reading, (source, tables), checkpoint, **tables
        )

    def _updated(
        self,
        events: Any = None,
        *,
        impressions: Any = None,
        item_features: Any = None,
        user_features: Any = None,
        whole: bool = False,
        stamped: bool = False,
        distinct: bool = False,
    ) -> Self:
        """Like `updated`, for a live service too: there a table's row changes only the fields that it has.

        A server's times are `stamped`, and always move the clock. Its store has made the events `distinct`.
        """
        record, items, users = self._record, self._table(), self._table("users")
        if item_features is not None:
            with blaming("item_features"):
                changed = put_rows(None, item_features, record.inventory.items).ids
                old, items = items, self._put(item_features, whole=whole)
            changed = changed.take(np.flatnonzero(changed.positions_in(items.ids) >= 0))
            record = updates.with_item_table(record, old, items, changed, offered=not whole)
        if user_features is not None:
            with blaming("user_features"):
                changed = put_rows(None, user_features, users.ids if users else record.log.users.fitted).ids
                users = self._put(user_features, "users", whole=whole)
            record = updates.with_user_table(record, users, record.log.users.fitted.adopted(changed))
        batch = None if events is None else self._read(events)
        with blaming("impressions"):
            shown = None if impressions is None else _shown(impressions, self._like())
            if shown is not None:
                refuse_text("items", record.inventory.items.adopted(shown.items), record.inventory.items)
        if batch is not None or shown is not None:
            record = updates.with_events(record, batch, shown, items, stamped=stamped, distinct=distinct)
        return self._holding(record, {"items": items, "users": users})

    def _merged(self, source: Id, target: Id) -> Self:
        """Give one user's events to another, who may be new. The first id then stands for the second."""
        record = self._record
        users, (into,) = record.log.users.with_ids(Vocabulary((spelled_like(record.log.users.fitted, target),)))
        (person,) = users.people([source])
        users = users if person in (-1, into) else users.merged(int(person), int(into))
        return self._with_record(record.changed(log=record.log.changed(users=users)))

    def _unlinked(self, users: Ids) -> Self:
        """Make these users strangers at once. Their events stay until `_purged`."""
        record, known, table = self._record, self._record.log.users, self._table("users")
        people = known.people(as_list(users))
        gone = np.append(people[people >= 0], known.merges[0, np.isin(known.merges[1], people)]).tolist()
        if table is not None:
            table = table.without(
                Vocabulary(tuple({*map(spelling, as_list(users)), *(str(known.id_of(at)) for at in gone)}))
            )
        log = record.log.changed(users=replace(known, gone=tuple(sorted({*known.gone, *gone}))))
        return self._with_record(record.changed(log=log), tables={"users": table})

    def _purged(self) -> Self:
        if not self._record.log.users.gone:
            return self
        record = updates.purged(self._record, self._table(), self._table("users"), int(self.random_state), self.n_jobs)
        return self._holding(record, {})

    def _refitted(self, *, impressions: Any = None, since: float | None = None, until: float | None = None) -> Self:
        """Return a new fit to the events that the model holds, or to those of a span of time.

        It keeps the tables and the roles of the kinds. Given `impressions` stand in for those that it holds.
        """
        record, whole = self._record, self._record.log.whole
        keep = None
        if len(whole.time) and (since, until) != (None, None):
            keep = (whole.time >= (-np.inf if since is None else since)) & (
                whole.time < (np.inf if until is None else until)
            )
        tables = {"items": self._table(), "users": self._table("users")}
        with collect_notes(quiet=True):
            source = Source.held(record, tables["items"], keep)
            if not len(source.history.item) or not source.history.is_goal.any():
                raise InputError("The model holds no event to learn from.")
            source = source.settled(keeps_steps=True)
            if impressions is not None and len(shown := _shown(impressions, self._like())):
                none = Slates.none(len(source.coding.context))
                source = replace(source, slates=none).with_impressions(shown, adds_users=False)
        model = replace(self)._fit_source(source, tables, self._account.reading)
        return model._holding(model._record.with_slate_ranker_of(record), {})

    def _holding(self, record: EventRecord, tables: dict[str, SideTable | None]) -> Self:
        log = record.log
        n_users = len(log.users.fitted) + log.users.n_people - log.users.n_fitted_people - log.users.merges.shape[1]
        items = counted(record.inventory.n_sold, "item")
        holds = f"{counted(log.n_events, 'event')} by {counted(n_users, 'user')} on {items}"
        kinds: dict[str, Any] = {"kinds": log.coding.described()} if log.coding.kinds != ("",) else {}
        return self._with_record(
            record,
            tables=tables,
            holds=holds,
            latest=float(log.clock.now) if log.coding.is_dated and log.clock.period else None,
            **kinds,
        )

    def _record_with(self, table: SideTable) -> EventRecord:
        return updates.with_item_table(self._record, self._table(), table, None)

    def _fitted_tree(self) -> dict[str, Any]:
        return EventPages._fitted_tree(self._purged())


def _shown(impressions: Any, like: Like) -> Impressions:
    """Read impressions as the log was read, without the items that it ignores."""
    table = read_impressions(impressions, like=like)
    is_ignored = np.isin(table.item, table.items.positions(like.reading.ignored))
    return table._subset(np.flatnonzero(~is_ignored)) if is_ignored.any() else table
