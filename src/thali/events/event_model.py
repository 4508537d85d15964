"""`thali.EventModel`."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self, TypeAlias, Unpack, get_args

import numpy as np
import polars as pl

from thali.data.events import read_events
from thali.data.features import Features
from thali.data.files import PathLike
from thali.data.ids import Id, Ids, Unknown, Vocabulary, as_list, is_one
from thali.data.items import SideTable
from thali.data.side import read_side_tables
from thali.errors import InputError, blaming, collect_notes, counted, option
from thali.events.fit.coding import first_history
from thali.events.fit.tables import LogShape
from thali.events.fit.trainer import train
from thali.events.queries import intake
from thali.events.queries.audience import audience_of
from thali.events.queries.evidence.candidates import Questions
from thali.events.queries.evidence.directions import directions
from thali.events.queries.histories import recounted, with_cart
from thali.events.queries.likeness import likenesses, unit_vectors
from thali.events.queries.lists import BLOCK, Offer, lists_for, lists_of_users
from thali.events.queries.reasons import borrowed_reasons, reasons_for
from thali.events.queries.unsold import Assortment
from thali.events.record.fitted import EventRecord
from thali.model.base import Model
from thali.model.run import Run
from thali.model.settings import check_settings, check_value
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers
from thali.selection.batches import in_batches
from thali.selection.lists import pick
from thali.selection.options import BatchArguments, ListArguments, ListOptions, list_query
from thali.selection.variety import Variety

Repeats: TypeAlias = Literal["mix", "never", "only"]


@dataclass(kw_only=True, eq=False)
class EventModel(Model[EventRecord]):
    """What each person does next: repeat purchases, sequences, sessions, trends and plain implicit feedback.

    `goal` names the kind or kinds of event to predict, such as "buy"; by default, all. The others are evidence.
    """

    goal: Any = None

    _record_type: ClassVar[Any] = EventRecord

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
        """Learn from whatever `thali.read_events` takes or returns.

        The first column of `item_features` is the id; `categorical` names its numeric columns that are codes. An item
        that only this table lists is recommended only where `candidates` names it, unless `new_items` is set.
        `checkpoint` is a file from which a fit that was stopped resumes. `cluster` is "local" or a Ray address.
        """
        check_settings(self)
        check_value("new_items", new_items, bool)
        if new_items and item_features is None:
            problem = (
                f"{option('new_items')} lists what only the item table has, so it needs {option('item_features')}."
            )
            raise InputError(problem, argument="new_items")
        log = read_events(data)
        with collect_notes() as notes:
            (table,) = read_side_tables({"item_features": (item_features, log.items)}, categorical)
            history, clock, coding = first_history(log, self.goal)
        users, items, reading = log.users, log.items, log.reading.noting(notes, item_features)
        del log

        def build(run: Run) -> EventRecord:
            run.fact("order", "none" if not clock.ordered else "by time" if clock.period else "by position")
            if clock.own_period:
                run.fact("period", f"{clock.period / 86_400:.3g} days" if coding.is_dated else clock.period)
            evidence, learned = train(
                history, clock, LogShape(len(items), clock.ordered, coding.has_baskets), run, cluster
            )
            variety = Variety.of(directions(evidence), Features.of(table), items)
            return EventRecord(
                users, items, coding, evidence, learned.ranker, learned.knows_soon, variety, bool(new_items)
            )

        return self._fit(build, reading, (history, clock, coding, users, items), checkpoint, items=table)

    @property
    def users_(self) -> tuple[Id, ...]:
        return self._record.users.ids

    @property
    def items_(self) -> tuple[Id, ...]:
        return self._record.items.ids

    @list_query
    def recommend(
        self,
        users: Ids,
        *,
        repeats: Repeats = "mix",
        cart: Ids = (),
        at: Any = None,
        unknown: Unknown = "error",
        cluster: str | None = None,
        **arguments: Unpack[BatchArguments],
    ) -> pl.DataFrame:
        """Return what one user, or each of many, takes next: user, rank, item, probability.

        `probability` is the chance that the item is in the user's next basket or event. `repeats` is "never" for items
        that are new to them, and "only" for those they have had. `cart` is what one user has picked already. `at` is
        when the list is for: by default, the end of the log. An unknown user in a batch gets what is trending.
        """
        record, users = self._record, users if is_one(users) else as_list(users)
        positions = record.users.resolve(users, "user", unknown, "given what is trending")
        options = self._options(arguments).barring(arguments.get("exclude_pairs"), users, self._assortment.items)
        offer, now, picked = self._offer(options, repeats), intake.moment(at, record), self._cart(cart)
        if len(picked) and len(positions) > 1:
            problem = f"{option('cart')} is one user's, but got {counted(len(positions), 'user')}."
            raise InputError(problem, argument="cart")
        if len(picked) and len(positions):
            lists = self._one_list(
                Questions.about(record.evidence.history, positions, now), picked, picked, options, offer
            )
        else:
            lists = in_batches(
                lists_of_users, positions, options, offer, now, size=BLOCK, n_jobs=self.n_jobs, cluster=cluster
            )
        owners = record.users.echo(users, positions, lists.owners())
        return pl.DataFrame({"user": owners, "rank": lists.places() + 1, **self._chances(lists)})

    @list_query
    def recommend_for(
        self,
        history: Any,
        *,
        repeats: Repeats = "mix",
        cart: Ids = (),
        unknown: Unknown = "error",
        **arguments: Unpack[ListArguments],
    ) -> pl.DataFrame:
        """Return what someone new takes next: item, probability.

        `history` is a list of items, oldest first, or a table of that person's events. The rest is as for `recommend`.
        """
        options, picked = self._options(arguments), self._cart(cart)
        offer = self._offer(options, repeats)
        with blaming("history"):
            question, had = intake.newcomer(history, self._read, self._record, self._assortment, unknown)
        barred = np.append(picked, had[(had >= self._assortment.n_sold) & (repeats == "never")])
        if repeats == "only":  # an unsold item's stand-in has not been had
            barred = np.append(barred, np.setdiff1d(question.history.item, had))
        return pl.DataFrame(self._chances(self._one_list(question, picked, barred, options, offer)))

    @list_query
    def trending(self, **arguments: Unpack[ListArguments]) -> pl.DataFrame:
        """Return what is taken most now, by its chance of being in anyone's next basket or event: item, probability."""
        options, now = self._options(arguments), self._record.evidence.clock.now
        lists = lists_of_users(np.array([-1]), options, self._offer(options, "mix"), now)
        return pl.DataFrame(self._chances(lists))

    @list_query
    def similar(self, item: Id, *, unknown: Unknown = "error", **arguments: Unpack[ListArguments]) -> pl.DataFrame:
        """Return the items that the same people take, in the same baskets and order: item, score.

        `score` is a cosine, shrunk for an item that few have taken. The fallback is what is taken most now.
        """
        assortment, options = self._assortment, self._options(arguments)
        position = assortment.items.resolve_one(item, "item", unknown, "given what is taken most now")
        best = pick(likenesses(assortment, position, options.allowed)[None], options, assortment.variety, linear=True)
        return pl.DataFrame(self._listed(best.indices, score=best.data.astype(np.float64)))

    def item_vectors(self) -> pl.DataFrame:
        """Return a unit vector for each item, whose cosines rank nearly as `similar` does: item, vector."""
        vectors = unit_vectors(self._record.evidence)
        return pl.DataFrame(self._listed(np.arange(len(vectors)), vector=pl.Series(vectors)))

    def explain(self, user: Id, item: Id, *, n: int = 10, unknown: Unknown = "error") -> pl.DataFrame:
        """Return what speaks for this item in the user's list, in words for a shopper: reason, item, score.

        `item` is the one in their history that a reason rests on, if any. `score` is what it adds to the log-odds.
        """
        record = self._record
        check_value("n", n, int, least=0)
        person = record.users.resolve_one(user, "user", unknown, "explained as for a stranger")
        with blaming("item"):
            target = self._assortment.items.resolve_one(item, "item", unknown, "nothing to explain")
        question = Questions.about(record.evidence.history, np.array([person]), record.evidence.clock.now)
        sold = int(self._assortment.stand_ins(np.array([target]))[0])
        reasons = (reasons_for if sold == target else borrowed_reasons)(record, question, sold)[:n] if sold >= 0 else []
        ids, names = record.items.ids, record.items.names
        columns = {
            "reason": pl.Series([reason.text for reason in reasons], dtype=pl.String),
            "item": pl.Series(
                [ids[at] if at >= 0 else None for _, at, _ in reasons], dtype=record.items.decode(np.arange(0)).dtype
            ),
            "score": pl.Series([reason.score for reason in reasons], dtype=pl.Float64),
        }
        if names is not None:
            columns["name"] = pl.Series([names[at] if at >= 0 else None for _, at, _ in reasons], dtype=pl.String)
        return pl.DataFrame(columns)

    def audience(self, item: Id, *, n: int = 10, repeats: Repeats = "mix") -> pl.DataFrame:
        """Return the users who are likeliest to take an item: user, probability.

        Where times show who comes back, `probability` is the chance that they take it within the coming period, whose
        length `info` gives. Otherwise it is the chance for their next basket or event.
        """
        record, way = self._record, _way(repeats)
        check_value("n", n, int, least=0)
        position = self._assortment.items.require(item, "item")
        donors = self._assortment.loans(np.array([position])) if position >= len(record.items) else None
        with Workers(self.n_jobs) as workers:
            users, chances = audience_of(record, position, donors, int(n), way, workers)
        return pl.DataFrame({"user": record.users.decode(users), "probability": chances})

    def updated(self, new_events: Any) -> Self:
        """Return a new model that has taken in new users, items and events, without a refit.

        They count at once, in histories and in trends. The table may lack the optional columns: without times, its
        events happened at the end of the log. How items go together is learned only by a fit.
        """
        record = self._record
        users, items, history = intake.joined_history(self._read(new_events), record, self._assortment)
        with Workers(self.n_jobs) as workers:
            evidence = recounted(record.evidence, history, len(items), workers)
        variety = record.variety.extended(len(items))
        size = f"to {counted(len(history.item), 'event')} by {counted(len(users), 'user')}"
        return self._with_record(
            replace(record, users=users, items=items, evidence=evidence, variety=variety), updated=size
        )

    def without(self, users: Ids) -> Self:
        """Return a new model that holds neither these users' ids nor their events.

        What they taught it about how items go together stays, as sums, until a refit.
        """
        record, history = self._record, self._record.evidence.history
        gone = record.users.resolve(users if is_one(users) else as_list(users), "user", "error", "nothing to forget")
        gone = np.unique(gone[gone >= 0])
        kept = np.delete(np.arange(history.n_people), gone)
        with Workers(self.n_jobs) as workers:
            evidence = recounted(record.evidence, history.take(kept), len(record.items), workers)
        left = record.users.take(kept[kept < len(record.users)])
        return self._with_record(replace(record, users=left, evidence=evidence), forgotten=record.users.take(gone))

    @property
    def _ids(self) -> dict[str, Vocabulary]:
        return {"users": self._record.users, "items": self._record.items}

    def _record_with(self, table: SideTable) -> EventRecord:
        record = self._record
        return replace(record, variety=Variety.of(directions(record.evidence), Features.of(table), record.items))

    @property
    def _assortment(self) -> Assortment:
        return Assortment.of(self._record, self._table())

    def _options(self, arguments: ListArguments) -> ListOptions:
        listed = None if self._record.lists_unsold else self._assortment.is_sold
        return ListOptions.of(self._assortment.items, self._table(), arguments, listed=listed)

    def _offer(self, options: ListOptions, repeats: Repeats) -> Offer:
        return Offer.of(self._record, self._assortment, options, _way(repeats))

    def _one_list(self, question: Questions, cart: Array, barred: Array, options: ListOptions, offer: Offer) -> Rows:
        sold, kept_out = self._assortment.stand_ins(cart), Rows.one(barred)
        options = replace(options, barred=kept_out if options.barred is None else kept_out.beside(options.barred))
        return lists_for(with_cart(question, sold[sold >= 0], self._record), options, offer)

    def _cart(self, cart: Ids) -> Array:
        with blaming("cart"):
            positions = self._assortment.items.lookup(
                as_list(() if cart is None else cart), "item", "left out of the cart"
            )
        return positions[positions >= 0]

    def _chances(self, lists: Rows) -> dict[str, Any]:
        return self._listed(lists.indices, probability=np.exp(lists.data, dtype=np.float64))

    def _listed(self, positions: Array, **figures: Any) -> dict[str, Any]:
        items = self._assortment.items
        return {"item": items.decode(positions), **figures, **items.name_column(positions)}


def _way(repeats: Repeats) -> int:
    check_value("repeats", repeats, Repeats)
    return get_args(Repeats).index(repeats)
