"""Which list led to which event.

An event is credited to the list whose id it quotes. Failing that, it goes to a list that showed its user that item
soon before: the latest on which they clicked it, or else the latest. Lists are logged a moment after they are given,
so a click may reach the store first, and each list looks back for such events.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import sqlalchemy as sa

from thali.live.database import Writer, among, in_parts, rows_among
from thali.live.limits import DAY, MINUTE, SKEW_SECONDS
from thali.live.schema import events, lists

WINDOWS = {"interest": 30 * MINUTE, "goal": DAY}  # by role: how soon after a list an event must come
EVENT_COLUMNS = ("seq", "user", "item", "event", "role", "time", "at", "value", "list", "slot", "credit")
_MOST_LISTS = 50  # a user's latest, in which an item is looked for
_MOST_LOOKED_BACK = 20_000

_LISTS = sa.select(*lists.c["seq", "id", "user", "at", "known", "experiment", "rows", "clicked"])
_QUOTED = _LISTS.where(among(lists.c.id))
_IS_RECENT = lists.c.at.between(sa.bindparam("since"), sa.bindparam("until"))
_VIEWERS = sa.select(lists.c.user).where(among(lists.c.user), _IS_RECENT).distinct()
_LATEST = _LISTS.where(lists.c.user == sa.bindparam("user"), _IS_RECENT).order_by(lists.c.at.desc()).limit(_MOST_LISTS)
_UNCREDITED = sa.select(*events.c[EVENT_COLUMNS]).where(
    events.c.seq.between(sa.bindparam("first"), sa.bindparam("last")), events.c.credit.is_(None)
)
_SET_CREDIT = events.update().where(events.c.seq == sa.bindparam("at_seq"))
_SET_CLICKED = lists.update().where(lists.c.seq == sa.bindparam("at_seq"))


@dataclass(eq=False)
class Logged:
    row: Any

    @cached_property
    def places(self) -> dict[str, tuple[str, int]]:
        """Each item's placement and slot."""
        rows = json.loads(self.row.rows)
        return {item: (placement, slot) for placement, items in rows for slot, item in enumerate(items, 1)}

    @cached_property
    def clicked(self) -> list[str]:
        return list(self.row.clicked or ())

    def place(self, event: Any) -> tuple[str, int | None]:
        """An event may quote a list that did not hold its item, such as another size of it."""
        if event.item in self.places:
            return self.places[event.item]
        return next(iter(self.places.values()), ("other", 0))[0], None

    def led_to(self, event: Any) -> bool:
        is_soon = -SKEW_SECONDS <= min(event.time, event.at) - self.row.at <= WINDOWS[event.role]
        return (
            is_soon
            and self.row.known < event.seq
            and json.dumps(event.item) in self.row.rows
            and event.item in self.places
        )


class Credit(NamedTuple):
    event: Any
    source: Any  # the list's row
    placement: str
    slot: int | None
    is_click: bool  # the first event on that item from that list


def attribute(writer: Writer, new_events: Sequence[Any], new_lists: Sequence[Any], tallied: int) -> list[Credit]:
    """Credit the new events, and the earlier ones that the new lists led to."""
    found = [*_overtaking(writer, new_lists, tallied), *new_events]
    for part in in_parts({event.list for event in found if event.role == "shown" and event.list}):
        writer.execute(lists.update().where(lists.c.id.in_(part)).values(is_impression=False))  # the site's own stand
    found = [event for event in found if event.role in WINDOWS]
    quoted = rows_among(writer.connection, _QUOTED, {event.list for event in found} - {None})
    by_id = {row.id: Logged(row) for row in quoted}
    latest = _latest_lists(writer, [event for event in found if event.user and event.list not in by_id], by_id)
    credits, touched = [], set()
    for event in found:
        if (source := by_id.get(event.list)) is None:
            sources = [each for each in latest.get(event.user, ()) if each.led_to(event)]
            if not sources:
                continue
            is_order = event.role == "goal"
            source = next((each for each in sources if is_order and event.item in each.clicked), sources[0])
        is_click = event.item not in source.clicked and len(source.clicked) < len(source.places)
        if is_click:
            source.clicked.append(event.item)
            touched.add(source)
        credits.append(Credit(event, source.row, *source.place(event), is_click))
    if credits:
        writer.execute(_SET_CREDIT, [{"at_seq": each.event.seq, "credit": each.source.id} for each in credits])
    if touched:
        writer.execute(_SET_CLICKED, [{"at_seq": each.row.seq, "clicked": each.clicked} for each in touched])
    return credits


def _overtaking(writer: Writer, new_lists: Sequence[Any], tallied: int) -> list[Any]:
    """Return the events that were tallied before the lists that they came after."""
    first = max(min((row.known for row in new_lists), default=tallied), tallied - _MOST_LOOKED_BACK) + 1
    if first > tallied:
        return []
    users, ids = {row.user for row in new_lists} - {None}, {row.id for row in new_lists}
    earlier = writer.execute(_UNCREDITED.order_by(events.c.seq), {"first": first, "last": tallied})
    return [event for event in earlier if event.user in users or event.list in ids]


def _latest_lists(writer: Writer, found: Sequence[Any], by_id: dict[str, Logged]) -> dict[str, list[Logged]]:
    """Return each user's lists from about the time of these events, the latest first."""
    if not found or not writer.head.last_list:
        return {}
    span = {"since": found[0].at - DAY, "until": found[-1].at + SKEW_SECONDS}
    recent = {event.user for event in found if event.time > span["since"]}
    return {
        user: [by_id.setdefault(row.id, Logged(row)) for row in writer.execute(_LATEST, span | {"user": user})]
        for (user,) in rows_among(writer.connection, _VIEWERS, recent, **span)
    }
