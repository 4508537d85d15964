"""`thali serve --store` under load on loopback, with the client on the same machine.

The store is SQLite, or the empty PostgreSQL database that THALI_STORE names (for one part at a time).
THALI_KILLS sets the number of `kills` (100).
"""

import asyncio
import contextlib
import datetime
import functools
import itertools
import json
import os
import re
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import psutil

import thali
from benchmarks.common import data_path, main, show
from benchmarks.serving import CONNECTIONS, SECONDS, STAGGER, request, started
from thali.data import samples

EVENT_RATE = 200  # a second, beside the lists
EVENT_SENDERS = 64  # connections, so that a slow answer does not hold back the next event


@functools.cache
def retail():
    return thali.EventModel().fit(data_path("online-retail/online_retail.csv.gz"))


@contextlib.contextmanager
def shop(model):
    """Yield a model's file and the flags of a store."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "shop.thali"))
        yield path, ("--store", os.environ.get("THALI_STORE", f"sqlite:///{folder}/shop.db"))


def family(server):
    return [parent := psutil.Process(server.pid), *parent.children(recursive=True)]


def cpu_seconds(server):
    return sum(sum(process.cpu_times()[:2]) for process in family(server))


@contextlib.asynccontextmanager
async def connected(port):
    """Yield a function that posts on one connection, and returns the answer."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def post(route, body):
        writer.write(request(route, body))
        head = await reader.readuntil(b"\r\n\r\n")
        content = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        assert head.startswith(b"HTTP/1.1 200"), content
        return json.loads(content)

    with contextlib.closing(writer):
        yield post


async def keep_asking(port, route, bodies, seconds, connections=CONNECTIONS, rate=np.inf):
    """Post as fast as answers come, or at a `rate` a second. Return each request's seconds."""
    start, latencies, numbers = time.perf_counter(), [], itertools.count()

    async def one_connection(number):
        await asyncio.sleep(number * STAGGER * CONNECTIONS / connections)
        async with connected(port) as post:
            while time.perf_counter() < start + seconds:
                if (wait := start + next(numbers) / rate - time.perf_counter()) > 0:
                    await asyncio.sleep(wait)
                body, sent = next(bodies), time.perf_counter()
                answer = await post(route, body)
                latencies.append(time.perf_counter() - sent)
                assert answer["accepted"] == len(body["events"]) if route == "events" else answer["results"]

    await asyncio.gather(*(one_connection(number) for number in range(connections)))
    return latencies


def purchases(model, size, name=""):
    """Made-up purchases by the model's users of its items, in bodies of `size`."""
    rng, users, items = np.random.default_rng(0), model.users_, model.items_
    for batch in itertools.count():
        pairs = zip(rng.integers(len(users), size=size).tolist(), rng.integers(len(items), size=size), strict=True)
        events = [{"user": users[user], "item": items[item]} for user, item in pairs]
        yield {"events": [event | {"id": f"{name}{size}-{batch}-{at}"} for at, event in enumerate(events)]}


def events():
    with shop(retail()) as (path, store), started(path, *store) as (server, port):
        for size, connections in (1, 1), (1, CONNECTIONS), (100, CONNECTIONS):
            before, bodies = cpu_seconds(server), purchases(retail(), size, connections)
            stored = size * len(asyncio.run(keep_asking(port, "events", bodies, SECONDS, connections)))
            show(
                f"Events in batches of {size}, {connections} connections",
                per_second=stored / SECONDS,
                server_cpu_us_each=1e6 * (cpu_seconds(server) - before) / stored,
            )


def lists():
    model = retail()
    asking, buying = itertools.cycle({"users": user} for user in model.users_), purchases(model, 1)

    async def load(port, rate):
        await keep_asking(port, "recommend", asking, 1)
        beside = [keep_asking(port, "events", buying, SECONDS, EVENT_SENDERS, rate)] if rate else []
        return await asyncio.gather(keep_asking(port, "recommend", asking, SECONDS), *beside)

    with shop(model) as (path, store):
        for workers, (flags, rate) in itertools.product("12", [((), 0), (store, EVENT_RATE)]):
            with started(path, "--workers", workers, *flags) as (server, port):
                before = cpu_seconds(server)
                latencies, *written = asyncio.run(load(port, rate))
                cpu = (cpu_seconds(server) - before) * SECONDS / (SECONDS + 1)
            show(
                f"Lists {'with a' if flags else 'with no'} store, workers {workers}",
                per_second=len(latencies) / SECONDS,
                p99_ms=1000 * float(np.quantile(latencies, 0.99)),
                events_per_second=sum(map(len, written)) / SECONDS,
                server_cpu_us_each=1e6 * cpu / len(latencies),
            )


def globo(steps=300, size=150, most_users=12):
    """Fit on 60% of the log. Before each later step, ask for the new items of some users who act in it."""
    log = pl.read_parquet(data_path("globo/events.parquet")).select("user", "item", "time").sort("time")
    past, future = log[: (cut := int(0.6 * len(log)))], log[cut : cut + steps * size]
    model, seen, script = thali.EventModel().fit(past), set(past.select("user", "item").iter_rows()), []
    for step in future.iter_slices(size):
        firsts = {}
        for user, item, _ in step.iter_rows():
            if (user, item) not in seen and len(firsts) < most_users:
                firsts.setdefault(user, item)
        seen.update(step.select("user", "item").iter_rows())
        script.append((firsts, step))
    options = {"repeats": "never", "unknown": "fallback"}

    def gain(items, wanted):
        return 1 / np.log2(2 + items.index(wanted)) if wanted in items else 0.0

    async def over_http(port):
        gains = []
        for firsts, step in script:
            async with connected(port) as post:  # new connections, which either worker may take
                for user, item in firsts.items():
                    answer = await post("recommend", {"users": user, "log": False, **options})
                    gains.append(gain([row["item"] for row in answer["results"]], item))
            async with connected(port) as post:
                await post("events", {"events": step.with_columns(pl.col("time").cast(pl.String)).to_dicts()})
        return gains

    with shop(model) as (path, store), started(path, "--workers", "2", *store) as (_, port):
        served = np.array(asyncio.run(over_http(port)))
    direct = []
    for firsts, step in script:
        direct += [gain(model.recommend(user, **options)["item"].to_list(), item) for user, item in firsts.items()]
        model = model.updated(step)
    error = np.std(served - direct) / np.sqrt(len(direct))
    show("Globo replayed, NDCG@10", http=served.mean(), python=float(np.mean(direct)), paired_error=error)


def kills():
    """Kill the server and its children at random moments of writes, refits and swaps. Resend what had no answer."""
    rounds = int(os.environ.get("THALI_KILLS", 100))
    now, rng = datetime.datetime.now(datetime.UTC).replace(tzinfo=None), np.random.default_rng(0)
    model = thali.EventModel().fit(
        samples.made_up_events(60).with_columns(time=pl.col("time") - pl.col("time").max() + now)
    )
    items, names, sent, unanswered = model.items_, (f"buyer-{number}" for number in itertools.count()), [], {}

    async def buy(port, retries):
        with contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
            async with connected(port) as post:
                for user in itertools.chain(retries, names):
                    item = unanswered.setdefault(user, items[rng.integers(len(items))])
                    await post("events", {"events": [{"id": user, "user": user, "item": item}]})
                    sent.append((user, unanswered.pop(user)))
                    await asyncio.sleep(0.05)

    async def buy_and_kill(server, port):
        retries = iter(list(unanswered))
        buyers = asyncio.gather(*(buy(port, retries) for _ in range(4)))
        await asyncio.sleep(rng.uniform(0.2, 8))
        for process in family(server):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        await buyers

    with shop(model) as (path, store):
        for _ in range(rounds):
            with started(path, *store, "--refit-every", "2s") as (server, port):
                asyncio.run(buy_and_kill(server, port))
        with thali.Live(path, store=store[1], background=False) as live:
            live.record([{"id": user, "user": user, "item": item} for user, item in unanswered.items()])
            known, stored = set(live.model.users_), live.dashboard("30d")["totals"]["events"]
            show(
                f"{rounds} kills",
                acknowledged=len(sent),
                lost=sum(user not in known for user, _ in sent),
                doubled=stored - len(sent) - len(unanswered),
                generations=live.state()["generation"],
            )


if __name__ == "__main__":
    main(events, lists, globo, kills)
