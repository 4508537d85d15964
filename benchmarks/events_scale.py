"""EventModel's speed and memory: beside implicit's ALS, on a large catalogue, on many made-up events, and on Ray."""

import json
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import thali
from benchmarks.common import clock, data_path, main, run_python, show
from benchmarks.event_rivals import ndcg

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
    show("MovieLens 1M", als=als, fit=fit, fit_ratio=fit / als, lists=lists, lists_ratio=lists / als)


def latency():
    """One list among 50,000 items, without and with a table of made-up titles."""
    log, rng = made_up_log(int(SIZE * 2_000_000), 50_000), np.random.default_rng(0)
    titles = [f"kind{item // 200} word{rng.integers(2000)} word{rng.integers(2000)}" for item in range(50_000)]
    warm_up()
    for what, table in (("ids alone", None), ("titles", pl.DataFrame({"item": range(50_000), "title": titles}))):
        model, fit = clock(partial(thali.EventModel().fit, log, item_features=table))
        seconds = [clock(partial(model.recommend, user))[1] for user in model.users_[:: len(model.users_) // 500 + 1]]
        show(what, fit=fit, median_ms=1e3 * np.median(seconds), p99_ms=1e3 * np.quantile(seconds, 0.99))


def _write(folder, n_events, n_items=None):
    """Write a made-up log as Parquet parts in order of time. Return its last three days, which are left out."""
    log = made_up_log(n_events, n_items or int(np.clip(n_events // 20, 400, 100_000))).sort("time")
    is_late = pl.col("time") > log["time"].max() - pl.duration(days=3)
    for at, part in enumerate(log.filter(~is_late).iter_slices(2_000_000)):
        part.write_parquet(Path(folder, f"part-{at:03}.parquet"))
    return log.filter(is_late)


_FIT = """
import json, resource, sys, threading, time, psutil, thali
from thali.events.fit import trainer
folder, output, cluster = sys.argv[1:]
found, peak_bytes, process = {"own_gb": 0}, trainer.peak_bytes, psutil.Process()
trainer.peak_bytes = lambda *a, **k: found.setdefault("estimate_gb", peak_bytes(*a, **k) / 1e9) * 1e9
def watch():
    while not time.sleep(0.02):
        found["own_gb"] = max(found["own_gb"], ((used := process.memory_info()).rss - used.shared) / 1e9)
threading.Thread(target=watch, daemon=True).start()
thali.EventModel().fit(folder, cluster=cluster or None).save(output)
found["peak_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
json.dump(found, open(output + ".json", "w"))
"""


def _fit(what, folder, later, cluster=""):
    """Fit in a process of its own. `own_gb` is its peak without mapped files and Ray's object store."""
    with tempfile.TemporaryDirectory() as place:
        path = Path(place, "model.thali")
        seconds, _ = run_python("-c", _FIT, folder, path, cluster)
        model, figures = thali.load(path), json.loads(Path(f"{path}.json").read_text())
        wanted = (
            later.filter(pl.col("time") == pl.min("time").over("user")).group_by("user").agg("item").sort("user")[:5000]
        )
        lists = dict(model.recommend(wanted["user"]).group_by("user").agg("item").iter_rows())
        scores = ndcg([lists[user] for user in wanted["user"]], wanted["item"].to_list())
        show(what, seconds=seconds, **figures, file_mb=path.stat().st_size / 1e6, ndcg=scores.mean())


def memory():
    """Peak memory beside the fit's own estimate, and the model file."""
    warm_up()
    for n_events, n_items in ((10_000, None), (100_000, None), (2_000_000, 50_000)):
        with tempfile.TemporaryDirectory() as folder:
            _fit(f"{n_events:,} events", folder, _write(folder, int(SIZE * n_events), n_items))
    with tempfile.TemporaryDirectory() as folder:
        log = made_up_log(100_000, 400).with_columns(item=pl.int_range(pl.len()))
        log.write_parquet(Path(folder, "part.parquet"))
        _fit("100,000 items seen once", folder, log)


def scale():
    warm_up()
    with tempfile.TemporaryDirectory() as folder:
        _fit("25 million events", folder, _write(folder, int(SIZE * 25_000_000)))


def cluster():
    """Ray on this machine, and then threads."""
    warm_up()
    with tempfile.TemporaryDirectory() as folder:
        later = _write(folder, int(SIZE * 50_000_000))
        _fit("50 million events on Ray", folder, later, "local")
        _fit("50 million events on threads", folder, later)


if __name__ == "__main__":
    main(movielens, latency, memory, scale, cluster)
