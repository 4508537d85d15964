"""What one untrusted sender may do. Anyone can read the events token from a page, and invent any number of users."""

import threading
import time
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

from thali.errors import InputError
from thali.live.errors import RateError
from thali.live.intake import Batch
from thali.live.limits import HOUR, MOST_FROM_SENDER, SENDER_RATE, SENDER_REPEATS, SENDER_USERS

_MOST_REMEMBERED = 200_000  # senders, and likewise pairs of a sender and an item: about 100 MB


@dataclass(slots=True)
class _Allowance:
    events: float
    at: float


@dataclass(slots=True)
class _Voice:
    """One sender's events on one item that have reached the model since `at`, by user."""

    at: float
    users: list[str | None] = field(default_factory=list)


class Senders:
    """Each process keeps its own accounts, in memory."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._allowances: OrderedDict[str, _Allowance] = OrderedDict()
        self._voices: OrderedDict[tuple[str, str, bool], _Voice] = OrderedDict()

    def admit(self, sender: str, batch: Batch) -> None:
        """Raise if the sender is over its rate. Mute its events on unknown items, and those that would sway a trend."""
        size = len(batch.rows) + batch.ignored + batch.duplicates
        if size > MOST_FROM_SENDER:
            problem = f"The events token takes up to {MOST_FROM_SENDER} events at a time, but got {size:,}."
            raise InputError(problem, argument="events")
        now = time.monotonic()
        with self._lock:
            self._spend(sender, max(size, 1), now)
            for row in batch.rows:
                row["muted"] = row["item"] in batch.new_items or not self._is_heard(sender, row, now)
        batch.new_items = set()

    def _spend(self, sender: str, size: int, now: float) -> None:
        allowance = _recalled(self._allowances, sender, _Allowance(MOST_FROM_SENDER, now))
        allowance.events = min(allowance.events + (now - allowance.at) * SENDER_RATE, MOST_FROM_SENDER)
        allowance.at = now
        if size > allowance.events:
            wait = (size - allowance.events) / SENDER_RATE
            raise RateError(f"The events token takes {SENDER_RATE} events a second from one address.", wait)
        allowance.events -= size

    def _is_heard(self, sender: str, row: dict[str, Any], now: float) -> bool:
        voice = _recalled(self._voices, (sender, row["item"], row["role"] == "shown"), _Voice(now))
        if now - voice.at > HOUR:
            voice.at, voice.users = now, []
        who = row["user"] or row["basket"]
        if len(voice.users) >= SENDER_REPEATS or len({*voice.users, who}) > SENDER_USERS:
            return False
        voice.users.append(who)
        return True


def _recalled(memory: OrderedDict[Any, Any], key: Any, fresh: Any) -> Any:
    entry = memory.setdefault(key, fresh)
    memory.move_to_end(key)
    if len(memory) > _MOST_REMEMBERED:
        memory.popitem(last=False)
    return entry
