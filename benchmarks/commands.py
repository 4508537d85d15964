"""Reading large files, finding ids, and whole commands from a cold start."""

import os
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl

import thali
from benchmarks.common import clock, data_path, main, run_python, show
from thali.data import samples
from thali.data.ids import Vocabulary


def python(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def reading():
    """Ten million made-up ratings, in the order of an export and shuffled."""
    rng = np.random.default_rng(0)
    pairs = np.sort(rng.choice(70_000 * 10_000, 10_000_000, replace=False))
    frame = pl.DataFrame(
        {"user": pairs // 10_000, "item": pairs % 10_000, "rating": rng.integers(1, 11, len(pairs)) / 2}
    )
    shuffled = frame.sample(fraction=1, shuffle=True, seed=0)
    worded = shuffled.with_columns(user=pl.format("u{}", "user"), item=pl.format("sku-{}", "item"))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ratings.csv")
        for name, table in {"sorted": frame, "shuffled": shuffled, "shuffled, ids with letters": worded}.items():
            table.write_csv(path)
            _, theirs = clock(lambda: pl.read_csv(path), 3)
            _, ours = clock(lambda: thali.read_ratings(path), 3)
            show(name, thali=ours, polars=theirs)


def long_log(size=25_000_000):
    """Made-up events with users, baskets, times and quantities, shuffled, in Parquet."""
    rng = np.random.default_rng(0)
    basket = rng.integers(size // 10, size=size)
    seconds = rng.integers(1_735_689_600, 1_767_225_600, size // 10)
    columns = {"user": basket // 5, "basket": basket, "time": seconds[basket].astype("datetime64[s]").astype("M8[us]")}
    columns |= {"item": rng.zipf(1.2, size) % 50_000, "quantity": rng.integers(1, 5, size)}
    with tempfile.TemporaryDirectory() as folder:
        pl.DataFrame(columns).write_parquet(path := Path(folder, "log.parquet"))
        del columns, basket
        seconds, gigabytes = run_python("-c", "import sys, thali; thali.read_events(sys.argv[1])", path)
    show(f"read_events, {size:,} rows", seconds=seconds, gigabytes=gigabytes)


def unknown_ids(size=1_000_000):
    """Close matches and search among made-up URLs that end in UUIDs."""
    rng = np.random.default_rng(0)
    ids = Vocabulary(tuple(f"https://shop.example/products/{uuid.UUID(bytes=rng.bytes(16))}" for _ in range(size)))
    show("warm-up", seconds=clock(ids.warm_up)[1])
    show("first unknown id", ms=1000 * clock(lambda: ids.unknown_error(f"{ids.ids[7][:-9]}x", "item"))[1])
    for text in "ab12", "shop":
        show(f"search for {text}", ms=1000 * clock(lambda: ids.search_and_count(text, 6), 3)[1])  # noqa: B023


def start_up():
    """`--help`, and one query on a saved model of real size, against importing the three main dependencies."""
    _, imports = clock(lambda: python("-c", "import numpy, polars, numba"), 5)
    _, seconds = clock(lambda: python("-m", "thali", "--help"), 5)
    show("thali --help", seconds=seconds, imports=imports, ratio=seconds / imports)
    with tempfile.TemporaryDirectory() as folder:
        for task, file, query in [
            ("baskets", "online-retail/online_retail.csv.gz", "complete 22423"),
            ("ratings", "movielens-100k/u.data.gz", "recommend 1"),
            ("links", "ca-grqc/ca-GrQc.txt", "suggest 3466"),
        ]:
            model, (command, subject) = Path(folder, "model.thali"), query.split()
            python("-m", "thali", "fit", task, data_path(file), "-o", model)
            _, seconds = clock(lambda: python("-m", "thali", command, model, subject), 5)  # noqa: B023
            show(f"thali {command}", seconds=seconds, imports=imports, ratio=seconds / imports)


def first_fit():
    """Compilation is the difference between a fit with an empty kernel cache and the same fit again."""
    made_up = {
        "events": samples.made_up_events,
        "baskets": samples.made_up_orders,
        "ratings": samples.made_up_ratings,
        "links": samples.made_up_friendships,
    }
    for task, data in made_up.items():
        with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, NUMBA_CACHE_DIR=folder):
            data().write_csv(path := Path(folder, "data.csv"))
            command = ["-m", "thali", "fit", task, path, "-o", Path(folder, "model.thali")]
            cold, warm = (clock(lambda: python(*command))[1] for _ in range(2))  # noqa: B023
            show(f"thali fit {task}", compiling=cold - warm, first=cold, later=warm)


if __name__ == "__main__":
    main(reading, long_log, unknown_ids, start_up, first_fit)
