"""How a server is set up, and the limits on a request."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

MOST_BODY_BYTES = 1_000_000
MOST_N = 1_000
MOST_IN_BATCH = 10_000
MOST_ROWS = 100_000
BUDGET = 500.0  # millions of item scores: five to ten seconds of one core

BODY_SECONDS = 30  # for a client to send its body
GRACE_SECONDS = 5  # for open requests to finish, once the server is told to stop
EXIT_SECONDS = 8  # for the process to end, whatever it is doing

Say: TypeAlias = Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class Options:
    token: str | None = None
    origins: tuple[str, ...] = ()  # of the web pages that may call the server
    budget: float = BUDGET
    access_log: bool = False
