"""Adding events to histories, and taking people out."""

from dataclasses import replace

import numpy as np

from thali.events.queries.evidence.activity import activity_of
from thali.events.queries.evidence.candidates import Questions
from thali.events.record.evidence import Snapshot
from thali.events.record.fitted import EventRecord
from thali.events.record.history import History
from thali.numerics.arrays import Array, starts_of
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers


def listed_history(items: Array, record: EventRecord, now: float) -> History:
    """Make one person's history from items, oldest first, each a step of its own that has only just happened."""
    count, is_timed, is_weighed = len(items), bool(record.evidence.clock.period), bool(record.coding.typical_weight)
    return History(
        np.array([0, count]), items.astype(np.int32), np.ones(count, bool), np.zeros(count, np.uint8),
        np.ones(count, bool), np.full(count * is_timed, now), np.ones(count * is_weighed, np.float32),
    )  # fmt: skip


def with_cart(question: Questions, cart: Array, record: EventRecord) -> Questions:
    """Give one question a cart. If the log had no baskets to learn carts from, its items become the latest events."""
    if not len(cart):
        return question
    if record.coding.has_baskets:
        return question._replace(carts=Rows.one(np.unique(cart)))
    known = question.history.gathered(
        np.array([0, question.stop[0] - question.first[0]]), np.arange(question.first[0], question.stop[0])
    )
    history = merged(known, listed_history(cart, record, question.now[0]), np.zeros(1, np.int64))
    return question._replace(history=history, first=history.starts[:1], stop=history.starts[1:])


def merged(old: History, new: History, people: Array, *, by_time: bool = False, joining: bool = False) -> History:
    """Add each new person's events to those of one of the old `people`: `by_time`, or else at the end.

    With `joining`, events at the time of an old step become part of it.
    """
    owners = people[new.items.owners()]
    order = np.lexsort([new.time, owners]) if by_time else np.argsort(owners, kind="stable")
    new, owners = new.gathered(new.starts, order), owners[order]
    places = old.starts[owners + 1]
    if by_time and len(old.time):
        places = old.stops_at(owners, new.time)
        joins = joining & (places > old.starts[owners]) & (old.time[places - 1] == new.time)
        new = new._replace(opens=new.opens & ~joins)
    starts = old.starts + starts_of(np.bincount(owners, minlength=old.n_people))
    columns = (
        np.insert(one, places, other) if len(other) else one for one, other in zip(old[1:], new[1:], strict=True)
    )
    return History(starts, *columns)


def with_people(history: History, before: int, users: int, guests: int) -> History:
    """Make room for more users at position `before`, and for more guests at the end."""
    starts = np.insert(history.starts, before, np.full(users, history.starts[before]))
    return history._replace(starts=np.pad(starts, (0, guests), "edge"))


def recounted(evidence: Snapshot, history: History, n_items: int, workers: Workers) -> Snapshot:
    """Return the evidence with another history, and activity to match. The tables stay as they were fitted."""
    clock = evidence.clock._replace(now=float(history.time.max(initial=evidence.clock.now)))
    activity = activity_of(history, clock, n_items, workers)
    return replace(evidence, history=history, clock=clock, tables=evidence.tables.extended(n_items), activity=activity)
