"""Changing a fitted record without a fit: new events, impressions and rows of side tables, and people who leave."""

from dataclasses import replace

import numpy as np

from thali.cluster.executors import OnThreads
from thali.data.containers import Events
from thali.data.ids import Vocabulary
from thali.data.impressions import Impressions as ImpressionTable
from thali.data.items import SideTable
from thali.errors import counted, warn
from thali.events.features.context import Context
from thali.events.features.embeddings import Embeddings
from thali.events.features.groupings import groups_of_users
from thali.events.features.habits import Habits
from thali.events.features.impressions import Impressions
from thali.events.features.season import Season
from thali.events.fit import counting
from thali.events.fit.corpus import Corpus
from thali.events.fit.families import Recipe, content_of, families_of
from thali.events.fit.source import Source
from thali.events.fit.tables import tables_of
from thali.events.log.history import UNSEEN
from thali.events.log.impressions import OPEN, Shown, click_window
from thali.events.log.intake import as_undoing, coded_impressions, coded_later, in_order, split_shown
from thali.events.log.log import Arrivals, Batch, EventLog
from thali.events.log.repeats import without_repeats
from thali.events.record import COLD, OFFERED, SOLD, WITHDRAWN, EventRecord, Inventory
from thali.features.content import Content
from thali.features.item_content import ItemContent
from thali.numerics.arrays import Array, joined
from thali.numerics.streams import generator
from thali.numerics.threads import Workers, one_blas_thread

_CONTENT_PRIOR = 4.0


def with_events(
    record: EventRecord,
    events: Events | None,
    impressions: ImpressionTable | None,
    table: SideTable | None,
    *,
    stamped: bool = False,
    distinct: bool = False,
) -> EventRecord:
    """Take in a batch. A live server's times are `stamped`, and its store has made the events `distinct`."""
    log, inventory, parts = _coded(record.log, record.inventory, events)
    new, shown, seen, counted_shown = None, Shown.none(), None, record.family(Impressions)
    if parts:
        new, slates = split_shown(in_order(parts))
        shown = slates.rows if distinct or new.moments is None else counted_shown.unseen(slates.rows)
        if not distinct:
            new, seen = without_repeats(log, new, record.seen)
    if impressions is not None and len(impressions):
        # A store logs every visitor's lists, and most visitors never become users.
        users, people = (
            (log.users, log.users.people(list(impressions.users)))
            if distinct
            else log.users.with_ids(impressions.users)
        )
        inventory, items = inventory.with_items(impressions.items, OFFERED, log.clock.tick)
        coding, slates = coded_impressions(impressions, log.coding, log.clock, people, items)
        rows = slates.rows if distinct or impressions.time is None else counted_shown.unseen(slates.rows)
        log, shown = log.changed(users=users, coding=coding), joined([shown, rows])
    record = _with_inventory(record.changed(log=log), inventory, table)

    log, batch = record.log, Batch.none(record.log)
    if new is not None and len(new.person):
        log, batch = log.appended(new, stamped=stamped)
        if new.moments is not None and (strays := int((new.moments > log.clock.now).sum())):
            warn(
                f"Counted {counted(strays, 'event')} dated far beyond all the others as happening now. Check the dates."
            )
    if len(shown.item):
        batch = batch._replace(shown=_with_held_clicks(shown, log))
    later = replace(record, log=log, engine=record.engine.updated(batch))
    if seen is not None or (new is None and "seen" in vars(record)):
        vars(later)["seen"] = record.seen if seen is None else seen
    return later


def _coded(log: EventLog, inventory: Inventory, events: Events | None) -> tuple[EventLog, Inventory, list[Arrivals]]:
    """Add the events' users, items, kinds and context, and code their rows. What undoes a purchase adds nothing."""
    if events is None:
        return log, inventory, []
    users, coding, parts = log.users, log.coding, []
    if len(events):
        users, people = users.with_ids(events.users)
        inventory, items = inventory.with_items(events.items, SOLD, log.clock.tick)
        coding, new = coded_later(events, coding, log.clock, people, items)
        parts.append(new)
    for undoing in (events.returns, events.cancelled):
        if undoing is not None and len(undoing):
            people, items = users.people(list(undoing.users)), inventory.items.encode(undoing.items.ids)
            _, new = coded_later(replace(undoing, kinds=None, context={}), coding, log.clock, people, items)
            cancels = undoing is events.cancelled
            is_known = (new.events.item >= 0) & ((new.person >= 0) | ((undoing.user < 0) & cancels))
            parts.append(as_undoing(new, undoing.weight, cancels=cancels).where(is_known))
    return log.changed(users=users, coding=coding), inventory, parts


def _with_held_clicks(shown: Shown, log: EventLog) -> Shown:
    """Look for clicks among the events that the model holds, since impressions may come after those."""
    if log.clock.period:
        shown = shown._replace(time=log.clock.bounded(shown.time, shown.person))
    if not len(people := np.unique(shown.person[(shown.clicked == OPEN) & (shown.person >= 0)])):
        return shown
    held = log.histories(people.astype(np.int64))
    held = held.where(held.role <= UNSEEN)
    return shown.with_clicks(
        people[held.items.owners()], held.item, held.time, click_window(log.clock, log.coding.is_dated)
    )


def with_item_table(
    record: EventRecord, old: SideTable | None, table: SideTable, changed: Vocabulary | None, *, offered: bool = False
) -> EventRecord:
    """Take in an item table in which some ids have `changed`, or any. `offered` items can be listed at once."""
    inventory = record.inventory
    if changed is None:
        is_gone = (inventory.status != SOLD) & (inventory.items.positions_in(table.ids) < 0)
        inventory = replace(inventory, status=np.where(is_gone, np.uint8(WITHDRAWN), inventory.status))
    inventory = inventory.with_table(table, OFFERED if offered else COLD, record.log.clock.tick, changed)
    record, content = _with_inventory(record, inventory, table), record.engine.family(Content)
    if content is not None and not (content.prior and changed is None):
        rows = None if changed is None else np.unique(changed.positions_in(inventory.items))
        return _with_content(record, table, rows if rows is None else rows[rows >= 0])
    labels = [[column.label for column in each.columns] for each in (old, table) if each is not None]
    if (
        changed is None
        or old is None
        or labels[0] != labels[-1]
        or len(table.ids).bit_length() > len(old.ids).bit_length()
    ):
        # The fit had no such table, so its ranker knows no content, and a fixed rule places the cold items.
        directions, users = record.family(Embeddings).directions, record.family(Habits).users
        if (items := ItemContent.learn(inventory.items, table, directions, users)) is not None:
            return record.with_family(replace(content_of(items, directions, users, record.log), prior=_CONTENT_PRIOR))
    return record if content is None else _with_content(record, table, None)


def _with_inventory(record: EventRecord, inventory: Inventory, table: SideTable | None) -> EventRecord:
    if inventory is record.inventory:
        return record
    added = np.arange(record.log.n_items, len(inventory.items))
    record = record.changed(inventory=inventory, log=record.log.changed(n_items=len(inventory.items)))
    return _with_content(record, table, added) if len(added) else record


def _with_content(record: EventRecord, table: SideTable | None, rows: Array | None) -> EventRecord:
    if (content := record.engine.family(Content)) is None:
        return record
    items = content.items.reread(record.inventory.items, table, rows)
    return record if items is content.items else record.with_family(replace(content, items=items))


def with_user_table(record: EventRecord, table: SideTable, changed: Vocabulary) -> EventRecord:
    record = record.changed(log=record.log.changed(users=record.log.users.with_ids(changed)[0]))
    if (context := record.engine.family(Context)) is None:
        return record
    by_user = groups_of_users(context.groupings, record.log, table, context.by_user, changed)
    return record.with_family(replace(context, by_user=by_user))


def purged(
    record: EventRecord, items: SideTable | None, users: SideTable | None, seed: int, n_jobs: int | None
) -> EventRecord:
    """Count everything again without the users who are gone. Only learned weights stay as they were."""
    source, engine = Source.held(record, items), record.engine
    content, context = engine.family(Content), engine.family(Context)
    recipe = Recipe(
        source.shape._replace(has_kinds=record.family(Embeddings).has_kinds),
        None if content is None else content.items.reread(source.inventory.items, items),
        engine.family(Season) is not None,
        record.family(Impressions).attention,
    )
    groupings = tuple(grouping.within(users) for grouping in context.groupings) if context else ()
    with Workers(n_jobs) as workers, one_blas_thread():
        corpus = Corpus(source.history, source.clock, source.slates, workers, OnThreads(workers))
        log = source.log(corpus)
        log, counts = counting.counted(corpus.whole, log, Context.empty(groupings, log, users), recipe.shape.n_items)
        tables = tables_of(corpus.whole, recipe.shape, generator(seed, 1), workers)
        engine = replace(engine, families=families_of(log, counts, tables, source.slates.rows, recipe))
    record = EventRecord.of(source.inventory, replace(log, fitted=source.history), engine, record.learned)
    again = record.engine.family(Content)
    return record.with_family(replace(again, prior=content.prior)) if content and again else record
