"""Adding new events and lists into the sums that the dashboard and the experiments read, so that reading is quick."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from thali.live import assignment, schema
from thali.live.attribution import EVENT_COLUMNS, Credit, attribute
from thali.live.database import Database, Writer, among, between, in_parts, rows_among
from thali.live.limits import DAY, HOUR, MINUTE, SKEW_SECONDS
from thali.live.schema import changes, events, lists, members

MINUTES_KEPT = DAY  # seconds for which sums by the minute are kept, beside those by the hour
MOST_SLOTS = 30
_STRETCH = 2000  # of the sequence in one transaction, for which other writers wait
_FIGURES = ("events", "lists", "shown", "clicks", "orders", "value")

_EVENTS = between(events, *EVENT_COLUMNS)
_LISTS = between(lists, "id", "user", "at", "known", "experiment", "variant", "rows")
_MERGED = between(changes, "user").where(changes.c.kind == "merge")
_MEMBERS = sa.select(*members.c["user", "variant", "since", "since_at"]).where(among(members.c.user))


def _of_goals(figure: Any) -> Any:
    is_after = (events.c.seq > members.c.since) & (events.c.time >= members.c.since_at - SKEW_SECONDS)
    is_goal = (events.c.user == members.c.user) & (events.c.role == "goal")
    return sa.select(sa.func.coalesce(figure, 0)).where(is_goal, is_after).scalar_subquery()


_RECOUNT = (
    members.update()
    .where(among(members.c.user), members.c.since.is_not(None))
    .values(goals=_of_goals(sa.func.count()), value=_of_goals(sa.func.sum(events.c.value)))
)


def tally(database: Database, patience: float = float("inf")) -> None:
    """Take in all that is stored by now, or as much as can be in `patience` seconds. Any process may."""
    head, deadline = database.head(), time.monotonic() + patience
    tallied = head.tallied
    while tallied < head.position and time.monotonic() < deadline:
        with database.writing() as writer:
            tallied = tally_next(writer)
        if tallied < head.position:
            time.sleep(0.002)  # other writers' turn


def tally_next(writer: Writer) -> int:
    """Take in one stretch, and return how far the sums have come."""
    tallied = writer.changed.get("tallied", writer.head.tallied)
    span = {"first": tallied + 1, "last": min(tallied + _STRETCH, writer.position)}
    new_events, new_lists = (writer.execute(query, span).all() for query in (_EVENTS, _LISTS))
    credits = attribute(writer, new_events, new_lists, tallied)
    _count(writer, new_events, new_lists, credits)
    if (experiment := assignment.running(writer.connection)) is not None:
        touched = _enrol(writer, experiment.name, new_lists, credits)
        touched |= {event.user for event in new_events if event.role == "goal" and event.user}
        touched |= set(writer.execute(_MERGED, span).scalars())
        for part in in_parts(touched):
            writer.execute(_RECOUNT, {"among": part})
    writer.changed["tallied"] = span["last"]
    return span["last"]


def _count(writer: Writer, new_events: Sequence[Any], new_lists: Sequence[Any], credits: list[Credit]) -> None:
    sums: dict[tuple[int, str, str], Counter[str]] = defaultdict(Counter)  # by minute, part and label
    kinds = Counter((int(min(event.time, event.at) // MINUTE), event.event or "event") for event in new_events)
    for (minute, kind), count in kinds.items():
        sums[minute, "event", kind]["events"] += count
    lengths: Counter[tuple[int, str, int]] = Counter()
    shown_at: dict[str, float] = {}
    for row in new_lists:
        for placement, items in json.loads(row.rows):
            lengths[int(row.at // MINUTE), placement, len(items)] += 1
            shown_at.update(dict.fromkeys(items, row.at))
    for (minute, placement, length), count in lengths.items():
        sums[minute, "list", placement].update(lists=count, shown=count * length)
        for slot in range(1, min(length, MOST_SLOTS) + 1):
            sums[minute, "slot", str(slot)]["shown"] += count
    for event, source, placement, place, is_click in credits:  # at the list's time, so that a rate has one period
        gain = {"clicks": int(is_click)} | ({"orders": 1, "value": event.value or 0} if event.role == "goal" else {})
        sums[int(source.at // MINUTE), "list", placement].update(gain)
        if place is not None and place <= MOST_SLOTS:
            sums[int(source.at // MINUTE), "slot", str(place)].update(gain)
    writer.upsert(schema.counts, _by_step(sums, writer.now), adding=True)
    writer.upsert(schema.items, [{"item": item, "shown_at": at} for item, at in shown_at.items()])


def _by_step(sums: dict[tuple[int, str, str], Counter[str]], now: float) -> list[dict[str, Any]]:
    rows: dict[tuple[int, int, str, str], Counter[str]] = defaultdict(Counter)
    for (minute, part, label), figures in sums.items():
        start = minute * MINUTE
        for step in (MINUTE, HOUR) if start > now - MINUTES_KEPT else (HOUR,):
            rows[step, start - start % step, part, label].update(figures)
    return [
        dict(zip(("step", "start", "part", "label"), key, strict=True)) | {name: figures[name] for name in _FIGURES}
        for key, figures in rows.items()
    ]


def _enrol(writer: Writer, experiment: str, new_lists: Sequence[Any], credits: list[Credit]) -> set[str]:
    """Count members' lists and clicks. Return the users whose first list is among these."""
    given = sorted((row for row in new_lists if row.experiment == experiment), key=lambda row: row.at, reverse=True)
    firsts, counts = {row.user: row for row in given}, Counter(row.user for row in given)
    clicks = Counter(each.source.user for each in credits if each.is_click and each.source.experiment == experiment)
    known = {row.user: row for row in rows_among(writer.connection, _MEMBERS, firsts)}
    entries = [
        {"user": user, "since": first.known, "since_at": first.at, "variant": (old and old.variant) or first.variant}
        for user, first in firsts.items()
        if (old := known.get(user)) is None or old.since is None or first.at < old.since_at
    ]
    writer.upsert(members, entries)
    sums = [{"user": user, "lists": counts[user], "clicks": clicks[user]} for user in counts.keys() | clicks.keys()]
    writer.upsert(members, sums, adding=True)
    return {entry["user"] for entry in entries}
