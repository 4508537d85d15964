"""`thali serve` under load on loopback. The client shares the machine, and checks every answer."""

import asyncio
import contextlib
import itertools
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path

import numpy as np

import thali
from benchmarks.common import data_path, main, show

HEADERS = "Host: localhost\r\nContent-Type: application/json\r\n"
CONNECTIONS = 8
STAGGER = 0.02  # seconds between new connections, or the first worker to wake would accept them all
SECONDS = 4  # of each load, and three times that while the file is being replaced


@contextlib.contextmanager
def started(path, *flags):
    """Yield the server's process and port."""
    command = [sys.executable, "-m", "thali", "serve", path, "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = (re.search(r"http://127.0.0.1:(\d+)", line) for line in server.stderr)
            yield server, int(next(filter(None, said))[1])
        finally:
            server.terminate()


@contextlib.contextmanager
def serving(model, *flags):
    """Yield the server's process, port and model file."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.thali"))
        with started(path, *flags) as (server, port):
            yield server, port, path


def request(route, body):
    content = json.dumps(body)
    return f"POST /{route} HTTP/1.1\r\n{HEADERS}Content-Length: {len(content)}\r\n\r\n{content}".encode()


def cases_of(route, bodies, models):
    """Pair each request with a check that its answer is that of one of the models."""

    def case(body):
        answers = [getattr(model, route)(**body).to_dicts() for model in models]
        return request(route, body), lambda answer: answer.get("results") in answers

    return list(map(case, bodies))


async def connection(port, cases, until, latencies, failures, number):
    await asyncio.sleep(number % CONNECTIONS * STAGGER)
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for message, is_right in itertools.cycle(cases):
        if (start := time.perf_counter()) > until:
            break
        writer.write(message)
        head = await reader.readuntil(b"\r\n\r\n")
        content = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        latencies.append(time.perf_counter() - start)
        if not is_right(json.loads(content)):
            failures.append(content)
    writer.close()


def load(port, cases, connections, seconds, beside=()):
    """Keep some connections busy, while the requests in `beside` stay open."""
    latencies, failures = [], []

    async def run():
        writers = [(await asyncio.open_connection("127.0.0.1", port))[1] for _ in beside]
        for writer, message in zip(writers, beside, strict=True):
            writer.write(message)
        until = time.perf_counter() + seconds
        await asyncio.gather(
            *(connection(port, cases[at:] + cases[:at], until, latencies, failures, at) for at in range(connections))
        )
        for writer in writers:
            writer.close()

    start = time.process_time()
    asyncio.run(run())
    return {
        "per_second": len(latencies) / seconds,
        "p99_ms": 1000 * float(np.quantile(latencies, 0.99)),
        "wrong": len(failures),
        "client_cores": (time.process_time() - start) / seconds,
    }


def measure(name, models, queries):
    """Load the first model's server with one worker and with two, also while the file changes between the models."""
    cases = {route: cases_of(route, bodies, models) for route, bodies in queries.items()}
    for workers in "1", "2":
        with serving(models[0], "--workers", workers) as (server, port, path):
            for route, own in cases.items():
                load(port, own, CONNECTIONS, 1)  # until every worker is answering
                show(f"{name}, /{route}, workers {workers}", **load(port, own, CONNECTIONS, SECONDS))
            stop = threading.Event()
            (replacer := threading.Thread(target=replace, args=(models, path, stop))).start()
            try:
                figures = load(port, next(iter(cases.values())), 64, 3 * SECONDS)
            finally:
                stop.set()
                replacer.join()
            server.terminate()
            replacements = server.stderr.read().count("Now serving")
            show(f"{name}, 64 connections, workers {workers}", **figures, replacements=replacements)


def replace(models, path, stop):
    for model in itertools.cycle(models[::-1]):
        if stop.wait(SECONDS / 2):
            return
        model.save(path)


def baskets():
    data = thali.read_baskets(data_path("belgian-retail/retail.dat.gz"))
    models = [thali.BasketModel(random_state=seed).fit(data) for seed in (0, 1)]
    carts = data.to_lists()[::200]
    measure("Belgian retail", models, {"complete": [{"basket": cart} for cart in carts]})
    beside_long_requests(models[0], carts)


def beside_long_requests(model, carts):
    endless = [request("sample", {"n": 1000, "size": 30, "given": carts[0][:1]})] * 3
    with serving(model, "--budget", "inf") as (_, port, _):
        for route, bodies in {
            "complete": [{"basket": cart} for cart in carts],
            "complete_many": [{"baskets": carts[at : at + 10]} for at in range(50)],
        }.items():
            show(
                f"/{route} beside three long /sample",
                **load(port, cases_of(route, bodies, [model]), CONNECTIONS, SECONDS, endless),
            )


def ratings():
    data = thali.read_ratings(data_path("movielens-1m/ratings.csv.gz"), names=data_path("movielens-1m/movies.dat"))
    models = [thali.RatingModel(random_state=seed).fit(data) for seed in (0, 1)]
    rng = np.random.default_rng(0)
    newcomers = [dict(zip(rng.choice(models[0].items_, 5).tolist(), (5, 5, 4, 2, 1), strict=True)) for _ in range(400)]
    queries = {
        "recommend": [{"users": user} for user in models[0].users_[::15]],
        "recommend_for": [{"ratings": tastes} for tastes in newcomers],
    }
    measure("MovieLens 1M", models, queries)


def events():
    model = thali.EventModel().fit(data_path("online-retail/online_retail.csv.gz"))
    models = [model, model.without(model.users_[1::10])]
    measure("Online Retail", models, {"recommend": [{"users": user} for user in model.users_[::10]]})


def unknown_ids(n_ids=1_000_000):
    """Ask about mistyped ids, among made-up URLs. Each answer must name the right one."""
    ids = [f"https://shop.example/products/{uuid.uuid5(uuid.NAMESPACE_URL, str(at))}" for at in range(n_ids)]
    model = thali.baskets.Modular().fit([ids[at : at + 2] for at in range(0, n_ids, 2)])
    cases = [
        (request("similar", {"item": one[:-1]}), lambda answer, one=one: one in answer["detail"][0]["msg"])
        for one in ids[:: n_ids // 200]
    ]
    with serving(model) as (_, port, _):
        show(f"an unknown id among {n_ids:,} URLs", **load(port, cases, 1, SECONDS))


if __name__ == "__main__":
    main(baskets, ratings, events, unknown_ids)
