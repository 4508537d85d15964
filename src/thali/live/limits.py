"""The limits and time spans of a live model. docs/live.md states them."""

import datetime
import math
import re
from typing import Any

from thali.errors import InputError, option, shown

MINUTE, HOUR, DAY = 60, 3600, 86_400

MOST_IN_REQUEST = 10_000  # events or rows, over HTTP
LONGEST_TEXT = 500  # characters of an id or a label: PostgreSQL indexes up to 2,704 bytes
MOST_CONTEXT = 32  # fields of one event
LARGEST_NUMBER = 1e15  # a weight or a value, so that sums of squares stay finite
SKEW_SECONDS = 60  # by which a sender's clock may be off

MOST_FROM_SENDER = 200  # events in one untrusted request, which is also the burst
SENDER_RATE = 20  # events a second
SENDER_USERS = 3  # in whose names one sender's events on one item reach the model, in an hour
SENDER_REPEATS = 6  # events of one sender on one item that reach the model, in an hour

KEPT_MODELS = 3  # the current one among them
MOST_HISTORY = 20_000_000  # the latest events, from which a refit learns
MOST_IMPRESSIONS = 2_000_000  # likewise

_UNITS = {"s": 1, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}


def seconds_of(span: Any, argument: str) -> float:
    """Read a span such as "90s", "15m", "6h", "7d" or "4w", a timedelta, or a number of seconds."""
    seconds = span.total_seconds() if isinstance(span, datetime.timedelta) else span
    if isinstance(span, str) and (match := re.fullmatch(r"(\d+\.?\d*) ?([smhdw])", span.strip())):
        seconds = float(match[1]) * _UNITS[match[2]]
    if type(seconds) not in (int, float) or not 0 < seconds < math.inf:
        problem = f"{option(argument)} must be a span such as '15m', '6h' or '7d', but got {shown(span)}."
        raise InputError(problem, argument=argument)
    return float(seconds)


def iso(seconds: float | None) -> str | None:
    """Spell seconds since 1970 as a UTC time."""
    if seconds is None:
        return None
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="seconds")
