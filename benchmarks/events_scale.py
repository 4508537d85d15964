"""EventModel's speed and memory: beside implicit's ALS, on a large catalogue, and on 25 million made-up events."""

import os
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import thali
from benchmarks.common import clock, data_path, main, run_python, show

SIZE = float(os.environ.get("SIZE", "1"))  # scales every log, for a quick try


def made_up_log(n_events, n_items, seed=0):
    """A year of baskets of about five items. A user has about 50 events, most within a taste of 200 items."""
    rng = np.random.default_rng(seed)
    n_users, n_baskets = n_events // 50, n_events // 5
    owners = (rng.random(n_baskets) ** 1.5 * n_users).astype(np.int32)
    basket = rng.integers(n_baskets, size=n_events, dtype=np.int32)
    user = owners[basket]
    tastes = (rng.random(n_users) ** 2 * (n_items // 200)).astype(np.int32)
    liked = 200 * tastes[user] + (rng.random(n_events, np.float32) ** 3 * 199).astype(np.int32)
    anything = (rng.random(n_events, np.float32) ** 2 * (n_items - 1)).astype(np.int32)
    seconds = pl.Series(1_767_225_600 + rng.integers(365 * 86_400, size=n_baskets)[basket])
    item = np.where(rng.random(n_events, np.float32) < 0.8, liked, anything)
    return pl.DataFrame({"user": user, "item": item, "basket": basket, "time": pl.from_epoch(seconds)})


def warm_up():
    model = thali.EventModel().fit(made_up_log(2000, 400))
    model.recommend(model.users_[0])


def movielens():
    """Fit and all lists, against the fit of implicit's ALS (64 factors, 15 iterations)."""
    from implicit.cpu.als import AlternatingLeastSquares
    from scipy.sparse import csr_matrix
    from threadpoolctl import threadpool_limits

    log = pl.read_parquet(data_path("events/movielens-1m.parquet")).select("user", "position", "item")
    log = log.head(int(SIZE * len(log)))
    cells = tuple(np.unique(log[name].to_numpy(), return_inverse=True)[1] for name in ("user", "item"))
    matrix = csr_matrix((np.ones(len(log), np.float32), cells))
    with threadpool_limits(1, "blas"):
        _, als = clock(lambda: AlternatingLeastSquares(64, iterations=15).fit(matrix, show_progress=False), 2)
    warm_up()
    model, fit = clock(lambda: thali.EventModel().fit(log))
    _, lists = clock(lambda: model.recommend(model.users_))
    new = log.sample(1000, seed=0)
    _, update = clock(lambda: model.updated(new), 3)
    show("MovieLens 1M", als=als, fit=fit, fit_ratio=fit / als, lists=lists, lists_ratio=lists / als)
    show("updated with 1,000 events", seconds=update, share_of_fit=update / fit)


def latency():
    """One list among 50,000 items, and an update."""
    log = made_up_log(int(SIZE * 2_000_000), 50_000)
    warm_up()
    model, fit = clock(lambda: thali.EventModel().fit(log))
    users = model.users_[:: len(model.users_) // 300 + 1]
    seconds = np.array([clock(lambda user=user: model.recommend(user))[1] for user in users])
    show(
        f"one list of {len(model.items_):,} items",
        median_ms=1e3 * np.median(seconds),
        p99_ms=1e3 * np.quantile(seconds, 0.99),
    )
    new = made_up_log(1000, 50_000, seed=1)
    _, update = clock(lambda: model.updated(new), 3)
    show("updated with 1,000 events", seconds=update, share_of_fit=update / fit)
    show("audience", seconds=clock(lambda: model.audience(model.items_[0], n=100))[1])


def scale():
    """Read a Parquet file and fit, in a process of its own."""
    warm_up()
    with tempfile.TemporaryDirectory() as folder:
        path, times = Path(folder, "events.parquet"), []
        for n_events in (int(SIZE * 2_500_000), int(SIZE * 25_000_000)):
            made_up_log(n_events, max(n_events // 250, 400)).write_parquet(path)
            seconds, gigabytes = run_python("-c", "import sys, thali; thali.EventModel().fit(sys.argv[1])", path)
            times.append(seconds)
            show(f"{n_events:,} events", seconds=seconds, peak_gb=gigabytes, over_a_tenth=seconds / times[0])


if __name__ == "__main__":
    main(movielens, latency, scale)
