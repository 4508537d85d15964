"""The threads that work between a live model's calls."""

import threading
import time
import traceback
from collections.abc import Callable

from thali.errors import InputError


class Chores:
    """Each chore has a thread of its own, so that a long one delays no other."""

    def __init__(self, stop: threading.Event, complain: Callable[[str], object]) -> None:
        self._stop, self._complain, self._threads = stop, complain, list[threading.Thread]()

    def start(self, chore: Callable[[], None], pause: float) -> None:
        self._threads.append(threading.Thread(target=self._repeat, args=(chore, pause), name="thali", daemon=True))
        self._threads[-1].start()

    def join(self, seconds: float) -> None:
        """Wait for them to end, but not for ever: one may be waiting for a store that hangs."""
        deadline = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _repeat(self, chore: Callable[[], None], pause: float) -> None:
        last_failure = None
        while not self._stop.wait(pause):
            try:
                chore()
                last_failure = None
            except Exception as error:  # whatever it was, the chore must be tried again
                if last_failure != str(error):
                    is_foreseen = isinstance(error, OSError | InputError)
                    self._complain(f"warning: {error}" if is_foreseen else traceback.format_exc())
                last_failure = str(error)
