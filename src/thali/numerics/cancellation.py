"""Stopping a long query from another thread, as the server does when a client has left."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_SIGNAL: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)


class CancelledError(Exception):
    """Nobody is waiting for this query's answer any more."""


@contextmanager
def cancelled_by(signal: threading.Event) -> Iterator[None]:
    """Make `stop_if_cancelled` raise in this block, on this thread, once `signal` is set."""
    token = _SIGNAL.set(signal)
    try:
        yield
    finally:
        _SIGNAL.reset(token)


def stop_if_cancelled() -> None:
    """Call this between the steps of a loop that can run for seconds, at a point where no shared state is half made."""
    if (signal := _SIGNAL.get()) is not None and signal.is_set():
        raise CancelledError
