"""The dashboard's figures, from the sums that the tally keeps. No event is read."""

import math
from typing import Any

import sqlalchemy as sa

from thali.events import EventModel
from thali.live import outcomes
from thali.live.known import catalogue
from thali.live.limits import DAY, HOUR, MINUTE, iso
from thali.live.schema import counts, items

_STEPS = (MINUTE, 5 * MINUTE, HOUR, 6 * HOUR, DAY)
_MOST_BUCKETS = 100
_MOST_KINDS = 8
_MOST_PLACEMENTS = 50
_MOST_OUTCOMES = 20
_NEW_SECONDS = 7 * DAY
_FIGURES = ("lists", "shown", "clicks", "orders", "value")


def figures(connection: sa.Connection, model: EventModel, span: float, now: float) -> dict[str, Any]:
    step = next((step for step in _STEPS if span / step <= _MOST_BUCKETS), math.ceil(span / _MOST_BUCKETS / DAY) * DAY)
    starts = range(int(max(now - span, 0) // step * step), int(now) + 1, step)
    is_within = (counts.c.step == (MINUTE if step < HOUR else HOUR)) & (counts.c.start >= starts[0])
    kinds = _events(connection, is_within, starts)
    placements = sorted(_sums(connection, is_within, "list").items(), key=lambda pair: -pair[1]["shown"])
    slots = sorted((int(slot), sums) for slot, sums in _sums(connection, is_within, "slot").items())
    totals = {name: sum(sums[name] for _, sums in placements) for name in _FIGURES}
    return {
        "span": span,
        "step": step,
        "times": [iso(start) for start in starts],
        "events": kinds,
        "totals": {"events": sum(kind["total"] for kind in kinds), **_with_rates(totals)},
        "lists": [{"list": label, **_with_rates(sums)} for label, sums in placements[:_MOST_PLACEMENTS]],
        "slots": [
            {"slot": slot, **_with_rates({name: sums[name] for name in ("shown", "clicks", "orders")})}
            for slot, sums in slots
        ],
        "coverage": _coverage(connection, model, starts[0], now),
        "refits": outcomes.history(connection, _MOST_OUTCOMES),
    }


def _events(connection: sa.Connection, is_within: Any, starts: range) -> list[dict[str, Any]]:
    is_event, total = is_within & (counts.c.part == "event"), sa.func.sum(counts.c.events)
    ranked = sa.select(counts.c.label).where(is_event).group_by(counts.c.label).order_by(total.desc(), counts.c.label)
    kinds = list(connection.execute(ranked.limit(_MOST_KINDS + 1)).scalars())
    named = kinds if len(kinds) <= _MOST_KINDS else [kind for kind in kinds if kind != "other"][: _MOST_KINDS - 1]
    series = {kind: [0] * len(starts) for kind in (named if named is kinds else [*named, "other"])}
    for kind, start, count in connection.execute(sa.select(*counts.c["label", "start", "events"]).where(is_event)):
        bucket = min((start - starts[0]) // starts.step, len(starts) - 1)
        if (buckets := series.get(kind) or series.get("other")) is not None:
            buckets[bucket] += count
    return [{"kind": kind, "total": sum(buckets), "counts": buckets} for kind, buckets in series.items()]


def _sums(connection: sa.Connection, is_within: Any, part: str) -> dict[str, dict[str, Any]]:
    query = sa.select(counts.c.label, *(sa.func.sum(counts.c[name]) for name in _FIGURES)).group_by(counts.c.label)
    return {
        label: dict(zip(_FIGURES, (*map(int, whole), float(value)), strict=True))
        for label, *whole, value in connection.execute(query.where(is_within, counts.c.part == part))
    }


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _with_rates(sums: dict[str, Any]) -> dict[str, Any]:
    return sums | {
        "click_rate": _share(sums["clicks"], sums["shown"]),
        "order_rate": _share(sums["orders"], sums["shown"]),
    }


def _coverage(connection: sa.Connection, model: EventModel, since: float, now: float) -> dict[str, Any]:
    """An item is new for a week after it first reached the store, by an event or in a row of the table."""
    size = len(catalogue(model))
    count, is_shown, is_new = (
        sa.select(sa.func.count()),
        items.c.shown_at >= since,
        items.c.added_at >= now - _NEW_SECONDS,
    )
    shown, new, new_shown = (
        min(connection.execute(count.where(condition)).scalar_one(), size)
        for condition in (is_shown, is_new, is_new & is_shown)
    )
    return {
        **{"items": size, "shown": shown, "share": _share(shown, size)},
        **{"new_items": new, "new_shown": new_shown, "new_share": _share(new_shown, new)},
    }
