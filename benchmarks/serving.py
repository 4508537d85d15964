"""`thali serve` under load on loopback. The client shares the machine, and checks every answer."""

import asyncio
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import thali
from benchmarks.common import data_path, main, show

SECONDS = {8: 10, 64: 30}  # for each number of connections


async def connection(port, cases, until, latencies, failures):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for route, body, answers in cases:
        if (start := time.perf_counter()) > until:
            break
        head = f"POST /{route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        content = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        latencies.append(time.perf_counter() - start)
        if not head.startswith(b"HTTP/1.1 200") or json.loads(content)["results"] not in answers:
            failures.append(content)
    writer.close()


async def load(port, cases, connections):
    latencies, failures = [], []
    until = time.perf_counter() + SECONDS[connections]
    await asyncio.gather(
        *(connection(port, cases[at:] + cases * 100, until, latencies, failures) for at in range(connections))
    )
    return {
        "per_second": len(latencies) / SECONDS[connections],
        "p99_ms": 1000 * float(np.quantile(latencies, 0.99)),
        "wrong": len(failures),
    }


def measure(name, models, queries):
    """Load the first model's server, then load it harder while the file changes between the models."""
    cases = {
        route: [
            (route, json.dumps(body), [getattr(model, route)(**body).to_dicts() for model in models]) for body in bodies
        ]
        for route, bodies in queries.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        models[0].save(path := Path(folder, "model.thali"))
        command = [sys.executable, "-m", "thali", "serve", path, "--port", "0"]
        server, stop = subprocess.Popen(command, stderr=subprocess.PIPE, text=True), threading.Event()

        def replace():
            for turn in range(1, 100):
                if stop.wait(3):
                    break
                models[turn % 2].save(path)

        try:
            port = next(int(found[1]) for line in server.stderr if (found := re.search(r"127.0.0.1:(\d+)", line)))
            for route, own in cases.items():
                show(f"{name}, /{route}, 8 connections", **asyncio.run(load(port, own, 8)))
            threading.Thread(target=replace).start()
            figures = asyncio.run(load(port, next(iter(cases.values())), 64))
        finally:
            stop.set()
            server.terminate()
        show(f"{name}, 64 connections", **figures, replacements=server.communicate()[1].count("Now serving"))


def baskets():
    data = thali.read_baskets(data_path("belgian-retail/retail.dat.gz"))
    models = [thali.BasketModel(random_state=seed).fit(data) for seed in (0, 1)]
    measure("Belgian retail", models, {"complete": [{"basket": basket} for basket in data.to_lists()[::200]]})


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


if __name__ == "__main__":
    main(baskets, ratings)
