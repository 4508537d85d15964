"""Where a query runs, so that long ones delay only each other, and which are refused as too long."""

import asyncio
import math
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from enum import Enum, auto
from typing import Any, TypeVar

from anyio import CapacityLimiter, to_thread
from starlette.types import Receive

from thali.data.ids import as_list
from thali.errors import InputError
from thali.numerics.cancellation import cancelled_by, stop_if_cancelled
from thali.numerics.threads import usable_cores
from thali.serve.options import MOST_ROWS
from thali.serve.routes import Query

Result = TypeVar("Result")

_BATCHES = {"baskets", "users", "nodes", "items"}  # subjects that get a list each
_FILTERS = {"where", "at_most", "boost", "candidates"}  # these can make a query look through the whole catalogue
_WHOLE_TABLES = {"audience", "features", "item_vectors"}  # queries that go through every user, node or item
_SHORT_N, _SHORT_BODY_BYTES = 100, 4096  # for the event loop
_SHORT_LISTS, _SHORT_ROWS, _SHORT_SCORES = 200, 10_000, 3e7  # for the short lane
_LEAST_CATALOGUE = 1_000  # a step over fewer items takes about as long as one over this many
_USUAL_SIZE = 10
_MOST_WAITING = 32  # in a lane of one thread


class Lane(Enum):
    AT_ONCE = auto()  # on the event loop: handing one short list to a thread would cost more than making it
    SHORT = auto()
    BULK = auto()
    SIMULATION = auto()


class BusyError(Exception):
    """Too many long queries are waiting already."""


def _sample_scores(query: Any, catalogue: int) -> float:
    scores = query.n * (query.size or _USUAL_SIZE) * catalogue
    # Sets that hold given items are chosen from a larger, weighted pool.
    return max(4 * scores, 3e6 * min(query.n, 100)) if query.given and not query.stepwise else scores


# For the queries about whole sets, about how many item scores the slowest model computes, and the argument to lower.
_SIMULATIONS: dict[str, tuple[Callable[[Any, int], float], str]] = {
    "sample": (_sample_scores, "n"),
    "log_prob": (lambda query, catalogue: 2 * catalogue * len(query.baskets), "baskets"),
    "best_set": (lambda query, catalogue: (query.size or _USUAL_SIZE) * min(256 * catalogue, 2e6), "size"),
    "marginals": (lambda query, catalogue: 2.5e8, "given"),
}
_CART_EXPLANATION = (lambda query, catalogue: len(as_list(query.basket)) * catalogue, "basket")  # a step for each item


def lane_for(name: str, query: Query, body_bytes: int, n_items: int, budget: float) -> Lane:
    """Choose a query's lane, or refuse it. The `budget` is in millions of item scores."""
    fields = vars(query)
    if simulation := _CART_EXPLANATION if name == "explain" and "basket" in fields else _SIMULATIONS.get(name):
        estimate, argument = simulation
        if (scores := estimate(query, max(n_items, _LEAST_CATALOGUE))) > budget * 1e6:
            raise InputError(
                f"This would compute about {math.ceil(scores / 1e6):,} million item scores, and the server's budget "
                f"for a request is {budget:,g} million. Ask for less at a time, or start it with a larger --budget.",
                argument=argument,
            )
        return Lane.SIMULATION if scores > _SHORT_SCORES else Lane.SHORT
    if name in _WHOLE_TABLES:
        return Lane.BULK
    if "diversity" not in fields or "rows" in fields:  # no list, or a page of several
        return Lane.SHORT
    subject, lists = next(iter(fields)), 1
    if subject in _BATCHES and not isinstance(fields[subject], str | int):
        lists = n_items if fields[subject] is None else len(fields[subject])
    if lists * fields["n"] > MOST_ROWS:
        problem = f"n times the number of {subject} ({lists:,}) can be up to {MOST_ROWS:,}. Ask for fewer at a time."
        raise InputError(problem, argument="n")
    if lists > 1:
        return Lane.BULK if lists > _SHORT_LISTS or lists * fields["n"] > _SHORT_ROWS else Lane.SHORT
    is_short = fields["n"] <= _SHORT_N and body_bytes <= _SHORT_BODY_BYTES and not any(map(fields.get, _FILTERS))
    return Lane.AT_ONCE if is_short else Lane.SHORT


class Lanes:
    def __init__(self) -> None:
        # Queries hold the GIL for much of their time, so more threads than this would only wait on each other.
        threads = {Lane.SHORT: usable_cores() + 1, Lane.BULK: 1, Lane.SIMULATION: 1}
        self._limiters = {lane: CapacityLimiter(count) for lane, count in threads.items()}
        self._open = Counter[Lane]()
        self.begun = 0
        # Requests catch up with a store in turn, so the first does it for all, and no slow write takes their thread.
        self.waiting_room = ThreadPoolExecutor(1, "thali-catch-up")

    async def run(self, lane: Lane, work: Callable[[], Result], receive: Receive) -> Result:
        """Do a request's work in its turn. It is cancelled if the client leaves or the server stops."""
        self.begun += 1
        if lane is Lane.AT_ONCE:
            return work()
        limiter, unwanted = self._limiters[lane], threading.Event()
        if lane is not Lane.SHORT and self._open[lane] > _MOST_WAITING:
            raise BusyError

        def cancellable() -> Result:
            with cancelled_by(unwanted):
                stop_if_cancelled()
                return work()

        departure = asyncio.ensure_future(receive())  # after the body, the only message left is a disconnection
        departure.add_done_callback(lambda _: unwanted.set())
        self._open[lane] += 1
        try:
            return await to_thread.run_sync(cancellable, abandon_on_cancel=True, limiter=limiter)
        finally:
            self._open[lane] -= 1
            departure.cancel()
