"""A live model from Python, on made-up traffic: the dashboard, kills and a large store.

Set THALI_STORE to the URL of an empty PostgreSQL database to use it in place of SQLite. Its thali tables are dropped.
THALI_EVENTS sets the size of `large` (ten million), and THALI_KILLS the number of `kills` (100).
"""

import itertools
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil

import thali
from benchmarks.common import clock, main, show
from thali.live import ConflictError, StoreError, schema
from thali.live.database import Database
from thali.live.jobs import Job

ITEMS = 5000


def traffic(rng, count, users):
    """Half of the events are by regulars, and half by visitors who come for a few. One in ten is a purchase."""
    user = np.where(
        rng.random(count) < 0.5, rng.integers(users, size=count), rng.integers(2**40) + np.arange(count) // 5
    )
    item = (user % 20 * 250 + rng.zipf(1.3, count)) % ITEMS
    kind = np.where(rng.random(count) < 0.1, "purchase", "view")
    return pl.DataFrame({"user": user, "item": item, "event": kind}).with_columns(
        pl.col("user", "item").cast(pl.String)
    )


def with_ids(events, first):
    return events.with_columns(id=pl.int_range(first, first + len(events)).cast(pl.String)).to_dicts()


@contextmanager
def shop(events=50_000):
    """Give a model's path and an empty store."""
    with tempfile.TemporaryDirectory() as folder:
        log = traffic(np.random.default_rng(0), events, events // 20)
        times = np.linspace(time.time() - 30 * 86_400, time.time() - 60, events).astype(np.int64)
        thali.EventModel(goal="purchase").fit(log.with_columns(time=times)).save(path := Path(folder, "shop.thali"))
        store = os.environ.get("THALI_STORE", f"sqlite:///{folder}/shop.db")
        database = Database(store)
        with database.reading() as connection:
            schema.metadata.drop_all(connection)
        database.close()
        yield path, store


def dashboard():
    """A million events over a month, and an experiment with 5,000 users."""
    with shop() as (path, store), thali.Live(path, store=store) as live:
        rng = np.random.default_rng(1)
        for day in range(29, -1, -1):
            events = traffic(rng, 33_334, 50_000).with_columns(value=rng.lognormal(3, 1, 33_334))
            if day == 0:
                live.start_experiment("varied", {"control": {}, "varied": {"diversity": 0.3}})
                for user in events["user"].unique().head(5000):
                    live.ask("recommend", user, unknown="fallback")
            times = time.time() - 86_400 * rng.uniform(day, day + 1, len(events))
            send(live, events.with_columns(time=times) if day else events)
        live.experiments()
        for span in ("1h", "7d", "30d"):
            cpu = time.process_time()
            figures, seconds = clock(lambda span=span: live.dashboard(span))
            show(
                f"The dashboard over {span}",
                events=figures["totals"]["events"],
                seconds=seconds,
                cpu=time.process_time() - cpu,
            )


def in_this_process(job, kept, database, *_):
    """Stand in for `Job.run`, so that few kills fall on the start of a process. serving_live.py has the real thing."""
    job.do(kept, database)


def victim(path, store, acknowledged, is_ready):
    """Record numbered events among refits, rollbacks and dropped-in files, until killed. Start with a retry."""

    def change_models():
        while True:
            with suppress(ConflictError):
                random.choice([live.refit, live.rollback, drop_in])()
            time.sleep(0.01)

    def drop_in():
        thali.load(path, memory_map=False).updated([("dropped in", "0")]).save(path)
        live.refit(force=True)

    Job.run = in_this_process
    live = thali.Live(path, store=store)
    threading.Thread(target=change_models, daemon=True).start()
    for at in itertools.count(max(acknowledged.value - 5, 0), 5):
        send(live, [{"id": n, "user": f"sent {n}", "item": n % 50, "event": "purchase"} for n in range(at, at + 5)])
        acknowledged.value, is_ready.value = at + 5, True
        time.sleep(0.01)


def kills():
    count, context = int(os.environ.get("THALI_KILLS", 100)), multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["thali.live"])
    acknowledged, lost, doubled, rng = context.RawValue("q"), set(), set(), random.Random(0)
    with shop(1000) as (path, store):
        _, fit_seconds = clock(thali.load(path)._refitted, 2)
        for _ in range(count):
            is_ready = context.RawValue("b")
            (process := context.Process(target=victim, args=(path, store, acknowledged, is_ready))).start()
            while not is_ready.value:
                assert process.is_alive()
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 3 * fit_seconds))
            process.kill()
            process.join()
            with thali.Live(path, store=store, background=False) as live:
                held, generation = Counter(live.model._events().to_frame()["user"]), live.state()["generation"]
            lost |= {n for n in range(acknowledged.value) if not held[f"sent {n}"]}
            doubled |= {n for n in range(acknowledged.value + 5) if held[f"sent {n}"] > 1}
    show(f"{count} kills", acknowledged=acknowledged.value, lost=len(lost), doubled=len(doubled), models=generation)


def large():
    """The memory is that of the process that records and answers. Refits are in another."""
    total = int(os.environ.get("THALI_EVENTS", 10_000_000))
    with shop() as (path, store):
        code = f"from benchmarks.live import fill; fill({str(path)!r}, {store!r}, {total})"
        subprocess.run([sys.executable, "-c", code], check=True)
        code = f"import thali, time; thali.Live({str(path)!r}, store={store!r}).model.trending()"
        code += "; print(time.process_time())"
        done, seconds = clock(lambda: subprocess.run([sys.executable, "-c", code], check=True, capture_output=True))
        show("A restart, with a tenth of them to replay", seconds=seconds, cpu=float(done.stdout))


def send(live, events):
    """Try again if the store is busy, as a client would after a 503."""
    with suppress(StoreError):
        return live.record(events)
    return live.record(events)


def fill(path, store, total):
    def watch_memory():
        while True:
            sizes.append(psutil.Process().memory_info().rss)
            time.sleep(0.05)

    rng, sizes = np.random.default_rng(1), []
    threading.Thread(target=watch_memory, daemon=True).start()
    with thali.Live(path, store=store) as live:
        for first in range(0, total, 1000):
            send(live, with_ids(traffic(rng, 1000, total // 50), first))
            live.ask("recommend", str(first % 2500), unknown="fallback")
            if (first + 1000) % (total * 3 // 10) == 0:
                state, seconds = clock(live.refit)
                status = state["refit"]["status"]
                show(f"A refit after {first + 1000:,}", status=status, seconds=seconds, peak_gb=max(sizes) / 1e9)
        show(f"{total:,} events", users=len(live.model.users_), peak_gb=max(sizes) / 1e9, now_gb=sizes[-1] / 1e9)


if __name__ == "__main__":
    main(dashboard, kills, large)
