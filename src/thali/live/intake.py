"""From what a caller sends to rows that the store can hold. One bad row refuses its batch, with its place."""

import datetime
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from numbers import Real
from typing import Any, NamedTuple

import polars as pl

from thali.data.ids import Vocabulary, spelling
from thali.data.tables.placeholders import CODES, SUSPECTS
from thali.data.tables.times import as_moment
from thali.data.tables.values import NULL_WORDS
from thali.data.trackers import is_tracked, tracked_rows
from thali.errors import InputError, shown
from thali.events import EventModel
from thali.live.errors import BadRowError
from thali.live.known import catalogue, knows_user
from thali.live.limits import LARGEST_NUMBER, LONGEST_TEXT, MOST_CONTEXT, SKEW_SECONDS
from thali.live.logs import takes_dates

_EPOCH = datetime.datetime(1970, 1, 1)
_NOBODY = SUSPECTS - CODES
_LARGEST_SLOT = 1_000_000


class Login(NamedTuple):
    """A tracker's event that named both a visitor and their account."""

    source: str
    target: str
    time: float


@dataclass
class Batch:
    """Events that have been checked. Each row has the columns of `schema.events`, and `key` still as text."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    logins: list[Login] = field(default_factory=list)
    new_items: set[str] = field(default_factory=set)
    duplicates: int = 0
    ignored: int = 0


def as_text(value: Any) -> str:
    """Spell an id or a label as the store holds it."""
    if type(value) is str and value.isascii() and len(value) <= LONGEST_TEXT and "\0" not in value:
        return value.strip()  # most are, and the rest of this would be a third of an event's cost
    if isinstance(value, bool) or not isinstance(value, str | Real):
        raise ValueError(f"must be text or a whole number, but got {shown(value)}")
    text = spelling(value)
    if len(text) > LONGEST_TEXT:
        raise ValueError(f"is longer than {LONGEST_TEXT} characters")
    if "\0" in text or text.encode(errors="replace").decode() != text:
        raise ValueError("holds a character that is not text")
    return text


def as_id(value: Any, argument: str) -> str:
    """Like `as_text`, for a method's own argument."""
    try:
        if text := as_text(value):
            return text
        raise ValueError("is blank")
    except ValueError as error:
        raise InputError(f"The {argument} {error}.", argument=argument) from None


def as_known(text: str, side: str, model: EventModel) -> str:
    """Spell a user or an item as the model does, since the store compares ids exactly."""
    merge_case = bool(model._account.reading.chosen.get("merge_case"))
    if not (merge_case or text.endswith(".0")):
        return text
    return str(model._like().ids[side].adopted(Vocabulary((text,)), merge_case=merge_case).ids[0])


def as_user(text: str | None, model: EventModel) -> str | None:
    """Like `as_known`. A page's "undefined" or "guest" is nobody, and must never be one person."""
    if text is not None and text in _NOBODY:
        return text if knows_user(model, text) else None
    return text and as_known(text, "user", model)


def named_user(value: Any, argument: str, model: EventModel) -> str:
    """Like `as_user`, for a method's own argument."""
    if (user := as_user(as_id(value, argument), model)) is None:
        raise InputError(f"The {argument} is {shown(value)}, which stands for nobody.", argument=argument)
    return user


def as_number(value: Any) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not abs(number) <= LARGEST_NUMBER:
        raise ValueError(f"must be a number up to {LARGEST_NUMBER:g}, but got {shown(value)}")
    return number


def _weight(value: Any) -> float:
    if (weight := as_number(value)) <= 0:
        raise ValueError(f'must be above 0, but got {shown(value)}. Send a return as "event": "return"')
    return weight


def _slot(value: Any) -> int:
    if not (slot := as_number(value)).is_integer() or not 0 <= slot <= _LARGEST_SLOT:
        raise ValueError(f"must be a place in a list, but got {shown(value)}")
    return int(slot)


def _time(value: Any) -> float:
    if isinstance(value, bool) or (moment := as_moment(value)) is None:
        raise ValueError(f'must be a time such as "2026-01-31T09:30:00Z" or a Unix time, but got {shown(value)}')
    return (moment - _EPOCH).total_seconds()


def _context(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping) or len(value) > MOST_CONTEXT:
        raise ValueError(f'must be an object of up to {MOST_CONTEXT} fields, such as {{"device": "phone"}}')
    given = {name: cell for name, cell in value.items() if cell is not None}
    return {as_text(name): as_text(str(cell).lower() if type(cell) is bool else cell) for name, cell in given.items()}


_FIELDS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("id", "user", "item", "event", "basket", "list"), as_text),
    "time": _time,
    "weight": _weight,
    "value": as_number,
    "slot": _slot,
    "context": _context,
}
_EXTRAS = {"weight", "value", "list", "slot"}
_BLANK = dict.fromkeys(_FIELDS) | {"muted": False}


def checked_events(events: Any, model: EventModel, *, trusted: bool = True) -> Batch:
    """Check events in our shape or a tracker's, or a table of them. An untrusted sender's say less."""
    batch, items, ignored = Batch(), catalogue(model), NULL_WORDS.union(model._account.reading.ignored, [None])
    role_of, user_of = cache(model._role_of), cache(partial(as_user, model=model))
    item_of = cache(partial(as_known, side="item", model=model))
    named: set[tuple[str | None, ...]] = set()
    places: dict[str, int] = {}  # of each item's first event
    now, is_live = time.time(), model._record.log.clock.is_live
    for place, given, visitor in _flat(events, model):
        row = _checked_row(given, place)
        if row["item"] is not None and row["user"] is None and row["basket"] is None:
            raise BadRowError(f"Event {place} needs a user or a basket.", "events", (place, "user"))
        row["user"], row["item"] = user_of(row["user"]), row["item"] and item_of(row["item"])
        if visitor and (source := user_of(_checked_row({"user": visitor}, place)["user"])):
            if row["user"] is None:
                row["user"] = source
            elif trusted:
                batch.logins.append(Login(source, row["user"], row["time"] or now))
        identity = (row["id"], row["user"], row["item"], row["event"])
        if row["item"] in ignored or (row["user"] is None and row["basket"] is None):
            batch.ignored += 1
        elif row["id"] is not None and identity in named:
            batch.duplicates += 1
        else:
            named.add(identity)
            places.setdefault(row["item"], place)
            batch.rows.append(_as_stored(row, role_of(row["event"]), trusted))
            if is_live and (row["time"] or 0) > now + SKEW_SECONDS:  # or stamped events would count as old
                row["time"] = now
    batch.new_items = {item for item, at in zip(places, items.encode(list(places)), strict=True) if at < 0}
    if trusted:
        check_new_items({item: place for item, place in places.items() if item in batch.new_items}, model, "events")
    return batch


def _as_stored(row: dict[str, Any], role: str, trusted: bool) -> dict[str, Any]:
    row |= {"key": _key(row, trusted), "role": role} | ({} if trusted else dict.fromkeys(("time", "value", "weight")))
    row["stamped"] = row["time"] is None
    del row["id"]
    return row


def check_new_items(places: Mapping[str, int], model: EventModel, argument: str) -> None:
    """Refuse text among items that are numbers, before it is stored: it would turn them all to text."""
    items = catalogue(model)
    for item, place in places.items() if items.ids and type(items.ids[0]) is int else ():
        if type(items._own_kind(item)) is not int:
            problem = f"This model's items have whole numbers as ids, but {argument[:-1]} {place} has {shown(item)}."
            raise BadRowError(f"{problem} Correct it, or fit again with the ids as text.", argument, (place, "item"))


def _checked_row(given: Any, place: int) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise BadRowError(f'Event {place} must be an object such as {{"user": 7, "item": "tea"}}.', "events", (place,))
    row = _BLANK.copy()
    for name, value in given.items():
        if name not in _FIELDS:
            problem = f"Event {place} has the unknown field {shown(name)}. The fields are {', '.join(_FIELDS)}."
            raise BadRowError(problem, "events", (place, str(name)[:80]))
        if value is None or (isinstance(value, float) and math.isnan(value)):
            continue
        try:
            if not isinstance(value, str) or value.strip():
                row[name] = _FIELDS[name](value)
        except ValueError as error:
            raise BadRowError(f"The {name} of event {place} {error}.", "events", (place, name)) from None
    return row


def _key(row: dict[str, Any], trusted: bool) -> str | None:
    """Return what a retry of this event would repeat. Untrusted keys are apart, so they cannot block an order."""
    if row["id"] is not None:
        parts = [row["id"]]
    elif row["basket"] is not None:
        parts = [row["user"], row["item"], row["event"], row["basket"], None]
    elif row["time"] is not None and row["time"] % 86_400:  # midnight stands for a date
        parts = [row["user"], row["item"], row["event"], None, row["time"]]
    else:
        return None
    return "\0".join(["trusted" if trusted else "sent", *("" if part is None else str(part) for part in parts)])


def keys_under(key: str, users: Iterable[str]) -> list[str]:
    """Return the keys that an event with no id has under these users' ids."""
    trust, _, *rest = key.split("\0")
    return ["\0".join([trust, user, *rest]) for user in users] if rest else []


def _flat(events: Any, model: EventModel) -> Iterator[tuple[int, Any, Any]]:
    """Yield each event's place, its fields by our names, and the visitor's id if a tracker gave that too."""
    if isinstance(events, Mapping) and (not events or "events" in events) and not is_tracked(events):
        if events.keys() != {"events"}:
            raise InputError('Give {"events": [...]} with no other field, or a tracker\'s event.', argument="events")
        if not isinstance(events := events["events"], list):
            raise InputError('"events" must be a list of events.', argument="events")
    elif isinstance(events, Mapping):
        events = [events]
    if not isinstance(events, list) or (events and isinstance(events[0], tuple)):
        events = _rows_of_table(events, model)
    for place, event in enumerate(events):
        if not isinstance(event, Mapping) or event.keys() <= _FIELDS.keys() or not is_tracked(event):
            yield place, event, None
            continue
        for row in tracked_rows(event, model._account.reading):
            fields = {name: _if_usable(name, row[name]) if name in _EXTRAS else row[name] for name in _FIELDS}
            if row["line"] and fields["id"] is not None:  # an order may hold one product twice
                fields["id"] = f"{fields['id']}#{row['line']}"
            visitor = row["anonymous_id"] if row["anonymous_id"] != row["user"] else None
            yield row["place"] if len(events) == 1 else place, fields, visitor


def _if_usable(name: str, value: Any) -> Any:
    """A tracker's `position` may be "top banner". It cannot mend that, and the batch's orders would be lost."""
    try:
        return None if value is None else _FIELDS[name](value)
    except ValueError:
        return None


def _rows_of_table(table: Any, model: EventModel) -> list[dict[str, Any]]:
    """Take a frame that has our own columns as it is. Read any other table as the fit read its log."""
    if not isinstance(table, pl.DataFrame) and type(table).__module__.startswith(("pandas", "pyarrow")):
        names = set(getattr(table, "column_names", None) or table.columns)
        table = pl.DataFrame(table) if names <= _FIELDS.keys() else table
    if isinstance(table, pl.DataFrame) and {"item"} < set(table.columns) <= _FIELDS.keys():
        return (table if takes_dates(model) else table.drop("time", strict=False)).to_dicts()
    log = model._read(table)
    frames = [log.to_frame()]
    if log.returns is not None:
        frames.append(log.returns.to_frame().with_columns(event=pl.lit("return")))
    rows = []
    for frame in frames:
        frame = frame.rename({"event_hash": "id"}, strict=False)
        if context := [name for name in log.context if name in frame.columns]:
            frame = frame.with_columns(context=pl.struct(context))
        if "time" in frame.columns and not frame["time"].dtype.is_temporal():
            frame = frame.drop("time")  # steps of some other clock: the rows are in their order
        rows += frame.select(name for name in _FIELDS if name in frame.columns).to_dicts()
    return [row if row.get("id") else row | {"id": None} for row in rows]
