"""A made-up shop with simulated visitors, for `thali demo --serve`. They use only the public methods of `Live`."""

import datetime
import itertools
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from thali.data import samples
from thali.data.files import PathLike
from thali.errors import collect_notes
from thali.events import EventModel
from thali.live.errors import ConflictError, StoreError
from thali.live.service import Live

EXPERIMENT = {"best sellers": {"model": "popular"}, "thali": {}}
_ROWS = [
    {"title": "For you", "query": "recommend", "n": 4, "explore": 0.05},
    {"title": "Trending", "query": "trending", "n": 4},
]
_NOVELTY = {"item": "mint tea", "aisle": "tea time", "type": "tea", "price": 3.9, "margin": 1.6, "in_stock": True}
_NOVELTY_AFTER = 150  # visits
_CUSTOMERS = 300


def made_up_shop(folder: PathLike) -> Path:
    """Fit a model to half a year of made-up orders that end now, and return its file in `folder`."""
    now = datetime.datetime.now(datetime.UTC).replace(tzinfo=None)
    log = samples.made_up_events(_CUSTOMERS).with_columns(
        time=pl.col("time") - pl.col("time").max() + now, event=pl.lit("purchase")
    )
    path = Path(folder, "shop.thali")
    EventModel(goal="purchase").fit(log, item_features=samples.made_up_products()).save(path)
    return path


class Visitors:
    """Each wants one aisle. They look at one product of it, see a page, and click and buy what suits them there."""

    def __init__(self, live: Live, seed: int = 0) -> None:
        self._live, self._rng, self._count = live, np.random.default_rng(seed), itertools.count()
        self._products = {row["item"]: row for row in samples.made_up_products().to_dicts()}
        self._habits = dict(samples.made_up_events(_CUSTOMERS).group_by("user").agg("item").sort("user").iter_rows())

    def visit(self) -> None:
        rng, live, number = self._rng, self._live, next(self._count)
        self._run_the_shop(number)
        customer = str(rng.choice(list(self._habits)))
        first = self._products[rng.choice(self._habits[customer])]
        if _NOVELTY["item"] in self._products and rng.random() < 0.1:
            first = _NOVELTY
        user = customer if rng.random() < 0.3 else f"visitor-{uuid.uuid4().hex[:8]}"
        live.record([{"user": user, "item": first["item"], "event": "view"}])
        page = live.ask("page", user, rows=_ROWS, where={"in_stock": True}, placement="home")
        clicked = [
            item
            for slot, item in page.results.select("rank", "item").iter_rows()
            if rng.random() < (0.6 if self._products.get(item, {}).get("aisle") == first["aisle"] else 0.03) / slot**0.5
        ]
        events: list[dict[str, Any]] = [
            {"user": user, "item": item, "event": "click", "list": page.list} for item in clicked
        ]
        bought = [item for item in [first["item"], *clicked] if item in self._products]
        bought = [item for item in bought if rng.random() < (0.6 if item in clicked else 0.15)]
        order = {"user": user, "event": "purchase", "basket": uuid.uuid4().hex[:8]}
        events += [order | {"item": item, "value": self._products[item]["price"]} for item in bought]
        if events:
            live.record(events)
        if bought and user != customer and rng.random() < 0.1:  # they open an account at the till
            live.merge_users(user, user.replace("visitor", "customer"))

    def _run_the_shop(self, number: int) -> None:
        if number == _NOVELTY_AFTER:
            self._live.put_items([_NOVELTY])
            self._products[str(_NOVELTY["item"])] = _NOVELTY
        if number % 100 == 99:
            item = str(self._rng.choice(list(self._products)))
            self._live.put_items([{"item": item, "in_stock": bool(self._rng.random() < 0.8)}])


@contextmanager
def visiting(live: Live, *, visits_a_second: float = 10, seed: int = 0) -> Iterator[None]:
    """Have visitors come to the made-up shop while the block runs, half of whom are shown plain best sellers."""
    visitors, stop = Visitors(live, seed), threading.Event()
    with suppress(ConflictError):  # the shop has been open before
        live.start_experiment("home page", EXPERIMENT)

    def come() -> None:
        began = time.monotonic()
        while not stop.wait(max(began + 1 / visits_a_second - time.monotonic(), 0)):
            began = time.monotonic()
            with suppress(StoreError), collect_notes(quiet=True):
                visitors.visit()

    thread = threading.Thread(target=come, name="thali-visitors", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
