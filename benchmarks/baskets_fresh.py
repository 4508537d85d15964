"""What times, the item table and `updated` add to basket completion, and whether its probabilities are calibrated."""

import datetime
from functools import partial

import numpy as np
import polars as pl

import thali
from benchmarks.baskets import cart_ranks, fit_counts
from benchmarks.catalogue import SHOPS, shop, shuffled
from benchmarks.common import clock, main, show
from thali.baskets.record.carts import CART_SIZES, cut_carts
from thali.data.carts import read_carts
from thali.numerics.rows import Rows
from thali.selection.top import top_n

LABELS = ("one", "three", "whole")


def held(lines, model):
    """Return the baskets, without the items that the model lacks."""
    lists = lines.group_by("basket").agg(pl.col("item").sort()).sort("basket")["item"].to_list()
    return read_carts(lists, model._record.items)[0]


def figures(score, baskets, n_carts=4000):
    return {
        label: cart_ranks(score, baskets, size, n_carts).mean() for size, label in zip(CART_SIZES, LABELS, strict=True)
    }


def described(names=SHOPS, earlier=False):
    for name in names:
        data = shop(name, earlier)
        lines = data.past.select("basket", "item", "time")
        variants = {"ids": (lines.drop("time"), None), "times": (lines, None), "times and table": (lines, data.table)}
        variants["times and shuffled table"] = (lines, shuffled(data.table))
        for title, (given, table) in variants.items():
            model = thali.BasketModel().fit(given, item_features=table)
            show(f"{name}, {title}", **figures(model._completer.log_chances, held(data.future, model)))
        counts = fit_counts(held(lines, model), len(model.items_))
        show(f"{name}, counts", **figures(counts, held(data.future, model)))


def week(names=SHOPS, earlier=False):
    """A model gets seven daily updates, and is then judged beside a refit on the baskets that follow."""
    for name in names:
        data = shop(name, earlier)
        past, future = (lines.select("basket", "item", "time") for lines in (data.past, data.future))
        days = [future["time"].min() + datetime.timedelta(days=day) for day in range(8)]
        models = {"stale": thali.BasketModel().fit(past)}
        models["updated"], seconds = models["stale"], []
        for day in range(7):
            lines = future.filter(pl.col("time").is_between(days[day], days[day + 1], "left"))
            models["updated"], taken = clock(partial(models["updated"].updated, lines))
            seconds.append(taken)
        models["refit"] = thali.BasketModel().fit(pl.concat([past, future.filter(pl.col("time") < days[7])]))
        later, items = future.filter(pl.col("time") >= days[7]), models["refit"]._record.items
        baskets = held(later, models["refit"])
        is_new = items.positions_in(models["stale"]._record.items) < 0
        with_new = baskets.take(np.unique(baskets.owners()[is_new[baskets.indices]]))
        for title, model in models.items():
            score = in_positions(model, items)
            show(f"{name}, {title}", **figures(score, baskets), **new_items(score, with_new, is_new))
        show(f"{name}, a day's update", seconds=float(np.median(seconds)))


def in_positions(model, items):
    """Score in the positions of other `items`. Those that the model lacks are left out of carts, and ranked last."""
    places = items.positions_in(model._record.items)

    def score(carts):
        known = carts.where(places[carts.indices] >= 0)
        scores = model._completer.log_chances(Rows(known.starts, places[known.indices].astype(np.int32)))
        return np.where(places >= 0, scores[:, places], np.float32(-1e9))

    return score


def new_items(score, baskets, is_new):
    """MRR@20 x 100 of the rest of a basket, for a cart of one item that was first sold in the week."""
    baskets = baskets.take(np.flatnonzero(baskets.sizes > 1))
    entries = np.flatnonzero(is_new[baskets.indices])[:2000]
    carts, wanted = Rows(np.arange(len(entries) + 1), baskets.indices[entries]), baskets.take(baskets.owners()[entries])
    total = 0
    for block in np.array_split(np.arange(len(carts)), len(carts) // 16 + 1):
        lists, rest = top_n(score(carts.take(block)), 20), wanted.take(block)
        total += np.isin(lists.keys(), rest.keys()) @ (100 / (lists.places() + 1) / (rest.sizes - 1)[lists.owners()])
    return {"new_in_cart": total / len(carts)}


def calibration(names=SHOPS, earlier=False):
    """How often the ten best completions are the next item, over how often they say, in three bands of probability."""
    for name in names:
        data = shop(name, earlier)
        model, rng = thali.BasketModel().fit(data.past.drop("user")), np.random.default_rng(0)
        baskets = held(data.future, model)
        baskets = baskets.take(rng.choice(np.flatnonzero(baskets.sizes > 1), 4000))
        for size, label in zip(CART_SIZES, LABELS, strict=True):
            carts, rests = cut_carts(baskets, size, rng)
            parts = np.array_split(np.arange(len(carts)), 250)
            lists = Rows.stacked([top_n(model._completer.log_chances(carts.take(part)), 10) for part in parts])
            said, seen = np.exp(lists.data), np.isin(lists.keys(), rests.keys()) / rests.sizes[lists.owners()]
            bands = np.digitize(said, [0.02, 0.1])
            ratios = np.bincount(bands, seen, 3) / np.bincount(bands, said, 3)
            show(f"{name}, {label}", **dict(zip(("under_2%", "to_10%", "above"), ratios, strict=True)))


if __name__ == "__main__":
    main(described, week, calibration)
