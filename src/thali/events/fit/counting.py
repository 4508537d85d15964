"""One pass over a state of the log: its clock, its latest events, and the counts that add up over shards."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thali.events.features.context import WINDOW, Context, latest_firsts
from thali.events.features.habits import Habits
from thali.events.features.popularity import Popularity
from thali.events.fit.corpus import Parts, Shard
from thali.events.log.clock import Clock
from thali.events.log.history import UNSEEN, History
from thali.events.log.journal import Journal
from thali.events.log.log import Batch, EventLog, marks_of
from thali.events.log.outliers import Limits
from thali.numerics.arrays import Array, joined, starts_of
from thali.numerics.keys import run_starts

_JOURNAL_EVENTS = 60_000  # of the fit's latest, which the journal starts with
_EXACT_EVENTS, _GROWTH = 2000, 1.002


class Timeline(NamedTuple):
    """Some events' times, each standing for `sizes` of them. The latest are exact, and older ones ever fewer."""

    times: Array
    sizes: Array

    def ticks(self, times: Array) -> Array:
        return starts_of(self.sizes)[np.searchsorted(self.times, times)].astype(np.float64)


class Counts(NamedTuple):
    popularity: Popularity
    context: Context | None
    habits: Array
    latest: Journal


def counted(parts: Parts, log: EventLog, context: Context | None, n_sold: int) -> tuple[EventLog, Counts]:
    """Return a log with the clock and journal of these parts, and their counts. `context` has counted nothing yet."""
    clock, timeline = log.clock, Timeline(np.zeros(0), np.zeros(0, np.int64))
    if clock.period:
        timeline = joined(parts.map(_timeline, log.limits))
        timeline = Timeline(*(column[np.argsort(timeline.times, kind="stable")] for column in timeline))
    if len(timeline.times):
        tick = float(timeline.ticks(timeline.times[-1]))
        clock = replace(clock, now=float(timeline.times[-1]), tick=tick, ties=int(timeline.sizes.sum() - tick))
    sizes = log.n_items, n_sold, WINDOW // len(parts.cuts)
    counts: Counts = parts.executor.get(
        parts.executor.folded(_added, parts.keep(_count, clock, log.limits, timeline, context, sizes))
    )
    people = counts.popularity.users(np.arange(n_sold))
    reach = np.log1p(people / max(people.sum() / max(np.count_nonzero(people), 1), 1)).astype(np.float32)
    return replace(log, clock=clock, reach=reach, journal=counts.latest), counts


def batch_of(shard: Shard, clock: Clock, limits: Limits, n_items: int, timeline: Timeline | None = None) -> Batch:
    """Return a shard's events to count. Without the whole log's `timeline`, it ticks by its own."""
    history = shard.history
    ticks = _ticks(history, clock, _timeline(shard, limits) if clock.period and timeline is None else timeline)
    people = history.items.owners() + np.int32(shard.first)
    return Batch.of(people, history, marks_of(history, n_items), ticks, limits.ordinary(history), clock)


def _timeline(shard: Shard, limits: Limits) -> Timeline:
    history = shard.history
    times = np.sort(history.time[limits.ordinary(history) & (history.role <= UNSEEN)])
    older = _EXACT_EVENTS * _GROWTH ** np.arange(np.log(max(len(times) / _EXACT_EVENTS, 1)) / np.log(_GROWTH))
    places = len(times) - 1 - np.append(np.arange(min(_EXACT_EVENTS, len(times))), older.astype(np.int64))[::-1]
    timeline = Timeline(times[places], np.diff(places, prepend=-1))
    # An event that does not tick may still be the last.
    return (
        joined([timeline, Timeline(history.time[[history.time.argmax()]], np.zeros(1, np.int64))])
        if len(history.time)
        else timeline
    )


def _ticks(history: History, clock: Clock, timeline: Timeline | None) -> Array:
    """Return each event's tick. Where there is order but no time, a person's last step has 0, and earlier ones less."""
    if clock.period and timeline is not None:
        starts = history.step_starts()
        return timeline.ticks(history.time[starts[:-1]]).repeat(np.diff(starts))
    steps = history.opens.cumsum(dtype=np.int32)
    return (steps - np.append(0, steps)[history.starts[1:]].repeat(history.items.sizes)) * float(clock.ordered)


def _count(
    shard: Shard, clock: Clock, limits: Limits, timeline: Timeline, context: Context | None, sizes: tuple[int, int, int]
) -> Counts:
    n_items, n_sold, most_firsts = sizes
    history, batch = shard.history, batch_of(shard, clock, limits, n_items, timeline)
    popularity = Popularity.empty(clock).updated(batch)
    if context is not None:
        is_recent = np.zeros(len(batch.item), bool)
        is_recent[latest_firsts(batch, most_firsts)] = True
        context = context.updated(batch._replace(is_first=is_recent))
    interests = history.without_disliked()[0]
    habits = Habits.sums(interests.where(limits.ordinary(interests)), clock, n_sold)

    is_latest = (batch.role <= UNSEEN) & (batch.tick > clock.tick - _JOURNAL_EVENTS) & bool(clock.period)
    rows = np.flatnonzero(limits.ordinary(history))[is_latest]
    events = history.gathered(np.array([0, len(rows)]), rows)._replace(event_id=history.event_id[:0])
    events = events._replace(opens=run_starts(history.opens.cumsum(dtype=np.int32)[rows]))
    return Counts(popularity, context, habits, _journal(batch.person[is_latest], events))


def _added(*parts: Counts) -> Counts:
    popularity, context, habits, journals = zip(*parts, strict=True)
    events = History.joined([journal.events for journal in journals])
    return Counts(
        Popularity.summed(popularity),
        context[0] and Context.summed(context),
        np.sum(habits, axis=0),
        _journal(np.concatenate([journal.person for journal in journals]), events),
    )


def _journal(person: Array, events: History) -> Journal:
    order = np.argsort(events.time, kind="stable")[-2 * _JOURNAL_EVENTS :]
    events = events.gathered(np.array([0, len(order)]), order)
    events.opens[:1] = True
    return Journal(person[order], np.ones(len(order), bool), events, len(order))
