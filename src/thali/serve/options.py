"""How a server is set up, and the limits on a request."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

MOST_HEAD_BYTES = 64_000  # of a request's line and headers
MOST_BODY_BYTES = 1_000_000
MOST_N = 1_000
MOST_IN_BATCH = 10_000
MOST_ROWS = 100_000
BUDGET = 500.0  # millions of item scores: five to ten seconds of one core

IDLE_SECONDS = 5  # between two requests on a connection
HEAD_SECONDS = 10  # for a client to send its headers
BODY_SECONDS = 30  # for a client to send its body, or to take any more of its answer
GRACE_SECONDS = 5  # for open requests to finish, once the server is told to stop
EXIT_SECONDS = 8  # for the process to end, whatever it is doing

Say: TypeAlias = Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class Options:
    host: str = "127.0.0.1"
    port: int = 8000
    workers: int = 1
    token: str | None = None
    events_token: str | None = None  # opens only the routes that take events
    no_token: bool = False  # something else guards the server
    hosts: tuple[str, ...] = ()  # names that a request's Host may have, beside loopback's
    origins: tuple[str, ...] = ()  # of the web pages that may call the server
    budget: float = BUDGET
    access_log: bool = False


@dataclass(frozen=True, kw_only=True)
class StoreOptions:
    """The arguments of `thali.Live`."""

    store: str
    refit_every: str | None = None
    retention: str = "90d"
    challengers: Mapping[str, Path] = field(default_factory=dict)
    force: bool = False
