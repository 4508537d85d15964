"""BasketModel on made-up baskets at the size of a large catalogue, through the command and on a cluster."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import thali
from benchmarks.baskets import mrr
from benchmarks.common import clock, main, run_python, show
from thali.data.carts import read_carts

N_ITEMS = 200_000
THEME_SIZE = 50


def made_up_baskets(n_baskets, n_items=N_ITEMS, seed=0):
    """Return order lines (basket, item), about eight a basket, from a world that depends only on `n_items`.

    Popularity follows Zipf's law. Items fall into themes of 50; a basket takes 70% of its items from two themes.
    """
    world, rng = np.random.default_rng(n_items), np.random.default_rng(seed)
    popularity = world.permutation(np.arange(10.0, n_items + 10) ** -0.9)
    upto = np.append(0, np.cumsum(popularity / popularity.sum()))
    edges = upto[np.append(np.arange(0, n_items, THEME_SIZE), n_items)]
    themes = np.searchsorted(edges[1:-1], rng.random((n_baskets, 2)))
    basket = np.repeat(np.arange(n_baskets, dtype=np.int32), 1 + rng.negative_binomial(2, 0.19, n_baskets))
    theme = themes[basket, rng.integers(2, size=len(basket))]
    point = rng.random(len(basket))
    point = np.where(rng.random(len(basket)) < 0.7, edges[theme] + point * np.diff(edges)[theme], point)
    lines = np.sort(basket.astype(np.int64) << 32 | np.searchsorted(upto[1:-1], point))
    lines = lines[np.append(True, np.diff(lines) > 0)]
    return pl.DataFrame({"basket": (lines >> 32).astype(np.int32), "item": lines.astype(np.int32)})


def accuracy(model, n_items=N_ITEMS):
    """Return MRR@20 on fresh baskets, for the model and for popularity."""
    record = model._record
    test = read_carts(made_up_baskets(500, n_items, seed=1), record.items)[0]
    popularity = mrr(lambda contexts: np.tile(record.counts.sales, (len(contexts), 1)), test)
    return {"mrr": mrr(model._completer.log_chances, test), "popularity_mrr": popularity}


def one_machine():
    thali.BasketModel().fit(made_up_baskets(1000, 500))  # compiles the kernels
    times = []
    for n_baskets in (500_000, 5_000_000):
        with tempfile.TemporaryDirectory() as folder:
            data, saved = Path(folder) / "orders.parquet", Path(folder) / "shop.thali"
            lines = made_up_baskets(n_baskets)
            lines.write_parquet(data)
            seconds, peak = run_python("-m", "thali", "fit", "baskets", data, "-o", saved)
            times.append(seconds)
            model = thali.load(saved)
            facts = dict(model.info().rows())
            show(f"{n_baskets:,} baskets", rows=len(lines), items=len(model.items_), seconds=seconds, gigabytes=peak)
            show("", epochs=facts["epochs"], pairs=facts["pair terms"], file_mb=saved.stat().st_size / 1e6)
            show("", **accuracy(model))
            carts = lines.head(3000).group_by("basket", maintain_order=True).agg("item")["item"].to_list()
            model.complete(carts[0])
            waits = 1000 * np.array([clock(lambda cart=cart, model=model: model.complete(cart))[1] for cart in carts])
            show("", completion_median_ms=np.median(waits), completion_99th_ms=np.percentile(waits, 99))
    show("ten times the rows", time_ratio=times[1] / times[0])


def cluster(n_baskets=500_000, n_items=20_000):
    lines = made_up_baskets(n_baskets, n_items)
    with tempfile.TemporaryDirectory() as folder:
        for number, part in enumerate(lines.iter_slices(len(lines) // 4 + 1)):
            part.write_parquet(Path(folder) / f"part-{number}.parquet")
        for place in (None, "local"):
            model, seconds = clock(lambda place=place: thali.BasketModel().fit(folder, cluster=place))
            show(f"cluster={place}", rows=len(lines), seconds=seconds, **accuracy(model, n_items))
    facts = dict(model.info().rows())
    show("", **{name.replace(" ", "_"): facts[name] for name in ("rounds", "bytes a round", "seconds a round")})


if __name__ == "__main__":
    main(one_machine, cluster)
