"""A source that workers read from Parquet. Its history stays in shards, and the driver maps a copy on its disk."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from thali.cluster.connection import Cluster
from thali.cluster.dealing import Found, deal, gathered, users_of
from thali.cluster.executors import OnCluster
from thali.data.events import read_events
from thali.data.ids import Vocabulary
from thali.data.reading import Like, Reading
from thali.errors import NoDataError, collect_notes, counted
from thali.events.fit.corpus import Parts, Shard, drawn_people, sample_of
from thali.events.fit.outline import Outline
from thali.events.fit.source import Source, conformed, note_strays, people_of
from thali.events.log.clock import Clock
from thali.events.log.coding import Coding
from thali.events.log.history import History
from thali.events.log.impressions import Slates
from thali.events.log.intake import both_slates
from thali.events.log.users import Users
from thali.events.record import OFFERED, SOLD, WITHDRAWN, Inventory
from thali.numerics.arrays import Array, joined, starts_of
from thali.numerics.mapped import Spool

_ROLES = ("time", "position", "basket", "event", "weight")


def read_on(
    cluster: Cluster, data: Any, kinds: dict[str, Any], *, lists_cold: bool
) -> tuple[Source, Reading, list[Any]]:
    """Return the source, how it was read, and a handle to each `Shard` of its history."""
    executor, dealt = OnCluster(cluster), deal(cluster, data, read_events, Outline.of)
    outline = Outline.joined([piece.outline for piece in dealt.pieces if piece.outline])
    coding, items = outline.coding(kinds), executor.share(dealt.items)
    built = [cluster.submit(_build, coding, items, dealt.dropped, *hands, results=3) for hands in dealt.hands]
    found: list[Found] = cluster.get([each[-1] for each in built])
    users, counts = users_of(found), np.sum([each.item_counts for each in found], axis=0)
    reading, dealt_items = dealt.reading(found, users), dealt.items
    del dealt  # which lets Ray drop the rows

    # An item may have had only returns or impressions. Those with events come first.
    order, n_events = np.argsort(counts == 0, kind="stable"), int(counts.sum())
    if not n_events:
        raise NoDataError("The data holds no event to learn from.")
    places = np.argsort(order).astype(np.int32)
    firsts = starts_of(np.array([len(each.ids) for each in found] + [each.n_rows - len(each.ids) for each in found]))
    histories = [each[0] for each in built] + [each[1] for each in built]
    tasks = [
        (history, int(first), places)
        for history, first, stop in zip(histories, firsts, firsts[1:], strict=False)
        if stop > first
    ]
    raw = Parts(executor, [(shard, None, np.inf) for shard in executor.keep(_placed, tasks)])
    del built, histories, tasks

    slates = Slates.none(len(coding.context))
    for each, first in zip(found, firsts, strict=False):
        if (shown := each.outline) is not None and len(rows := shown.rows.item):
            people = np.where(shown.rows.person >= 0, shown.rows.person + np.int32(first), -1)
            slates = both_slates(slates, shown._replace(rows=shown.rows._replace(person=people, item=places[rows])))
    is_shown = np.bincount(slates.rows.item, minlength=len(order)) > 0
    status = np.where(counts[order] > 0, SOLD, np.where(is_shown, OFFERED, WITHDRAWN)).astype(np.uint8)
    inventory = Inventory(dealt_items.take(order), status, np.full(len(order), -1.0), lists_cold)
    sample = sample_of(raw, drawn_people(int(firsts[-1]), n_events))
    source = Source(Users(users, int(firsts[-1])), inventory, coding, Clock(outline.has_positions), sample, slates)
    coding, clock = source.decided(sampled=len(sample.item) / n_events)
    if clock.period:
        times, people = joined(raw.map(_beyond, clock.now))
        clock = replace(clock, now=float(clock.bounded(times, people).max(initial=clock.now)))
        note_strays(times, clock)
    shards = raw.keep(_conformed, coding, clock)
    source = replace(source, coding=coding, clock=clock, history=_spooled(executor, shards))
    read = f"{counted(n_events, 'event')} by {counted(len(users), 'user')} on {counted(inventory.n_sold, 'item')}"
    return source.with_clicks(), replace(reading, facts=reading.facts | {"read": read}), shards


def _build(
    coding: Coding, items: Vocabulary, dropped: list[str], *hands: pl.DataFrame | None
) -> tuple[Any, Any, Found]:
    """Return the history of a shard's users, that of its guests, and what the driver needs to know."""
    nothing = None, None, Found(Vocabulary(()), item_counts=np.zeros(len(items), np.int64))
    if (sheet := gathered(hands, dropped)) is None:
        return nothing
    columns = next(hand for hand in hands if hand is not None).columns
    roles: dict[str, Any] = {role: role in columns and role for role in _ROLES}
    roles |= {"id": "event_hash" in columns and "event_hash", "context": list(coding.context), "status": False}
    with collect_notes(quiet=True):  # the pieces have noted all, their returns too
        try:
            log = read_events(sheet, user="user", item="item", **roles, placeholders=(), like=Like(Reading()))
        except NoDataError:
            return nothing
    _, history, slates, _ = people_of(log, coding, log.items.positions_in(items))
    users, guests = np.split(np.arange(history.n_people), [len(log.users)])
    counts = np.bincount(history.item, minlength=len(items))
    return history.take(users), history.take(guests), Found(log.users, (), history.n_people, counts, outline=slates)


def _placed(history: History, first: int, places: Array) -> Shard:
    return Shard(first, history._replace(item=places[history.item]))


def _beyond(shard: Shard, now: float) -> tuple[Array, Array]:
    rows = np.flatnonzero(shard.history.time > now)
    return shard.history.time[rows], np.searchsorted(shard.history.starts, rows, "right") + shard.first


def _conformed(shard: Shard, coding: Coding, clock: Clock) -> Shard:
    return Shard(shard.first, conformed(shard.history, coding, clock))


def _spooled(executor: OnCluster, shards: list[Any]) -> History:
    spools, sizes, count = [Spool() for _ in History._fields[1:]], [], 0
    for shard in shards:
        history: History = executor.get(shard).history
        for spool, column in zip(spools, history[1:], strict=True):
            spool.write(count, column)
        sizes.append(history.items.sizes)
        count += len(history.item)
    return History(starts_of(np.concatenate(sizes)), *(spool.mapped(count) for spool in spools))
