"""The event logs of the benchmarks, each cut into a past and a future. `earlier=True` cuts the past again."""

from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.common import data_path


class Split(NamedTuple):
    """Both frames have `user` and `item`. Where there is an order, `step` numbers the baskets or events by it."""

    past: pl.DataFrame
    future: pl.DataFrame

    def next_steps(self) -> pl.DataFrame:
        """Return each known user's first later step or, with no order, all their later rows."""
        later = self.future.filter(pl.col("user").is_in(self.past["user"].unique().implode()))
        return later.filter(pl.col("step") == pl.col("step").min().over("user")) if "step" in later else later

    def new_items(self) -> pl.DataFrame:
        """Return known users' later rows for items that they never had."""
        later = self.future.filter(pl.col("user").is_in(self.past["user"].unique().implode()))
        return later.join(self.past, on=["user", "item"], how="anti")


def by_date(log: pl.DataFrame, earlier: bool) -> Split:
    """Leave the latest tenth of the baskets, or of the rows, for the future."""
    if "basket" in log:
        log = log.with_columns(pl.col("time").min().over("basket"))
    log = log.with_columns(step=pl.struct("time", "basket" if "basket" in log else "user").rank("dense"))
    for _ in range(1 + earlier):
        times = (log.unique("basket") if "basket" in log else log)["time"].sort()
        cut = times[int(0.9 * len(times))]
        log, future = log.filter(pl.col("time") < cut), log.filter(pl.col("time") >= cut)
    return Split(log, future)


def _last_step(log: pl.DataFrame, earlier: bool) -> Split:
    log = log.with_columns(step="position")
    for _ in range(1 + earlier):
        is_last = (pl.col("step") == pl.col("step").max().over("user")) & (pl.col("step").n_unique().over("user") > 1)
        log, future = log.filter(~is_last), log.filter(is_last)
    return Split(log, future)


def at_random(log: pl.DataFrame, earlier: bool, share: float = 0.2) -> Split:
    for seed in range(1 + earlier):
        hidden = np.random.default_rng(seed).random(len(log)) < share
        log, future = log.filter(~hidden), log.filter(hidden)
    return Split(log, future)


def _events(name: str) -> pl.DataFrame:
    return pl.read_parquet(data_path(f"events/{name}.parquet"))


def retail(earlier: bool) -> Split:
    raw = pl.read_csv(data_path("online-retail/online_retail.csv.gz"), infer_schema=False, null_values=["NA", ""])
    log = raw.select(
        user=pl.col("CustomerID").cast(pl.Float64).cast(pl.Int64), item="StockCode", basket="InvoiceNo",
        time=pl.col("InvoiceDate").str.to_datetime(), weight=pl.col("Quantity").cast(pl.Float64),
    )  # fmt: skip
    return by_date(log.drop_nulls().filter(pl.col("weight") > 0), earlier)


def supermarket(earlier: bool) -> Split:
    raw = pl.read_parquet(data_path("supermarket/transactions.parquet"))
    log = raw.select(user="household_id", item="product_id", basket="basket_id", time="transaction_timestamp")
    return by_date(log.filter(pl.len().over("item") >= 30), earlier)


def deskdrop(earlier: bool) -> Split:
    return by_date(_events("deskdrop").drop("session"), earlier)


def tafeng(earlier: bool) -> Split:
    return _last_step(_events("tafeng").rename({"basket": "position"}), earlier)


def sequences(name: str):
    return lambda earlier: _last_step(_events(name).select("user", "position", "item"), earlier)


def diginetica(earlier: bool) -> Split:
    """The future's sessions are cases of their own: a history, whose last item is the one to predict."""
    log = _events("diginetica").rename({"session": "user"}).with_columns(step="position")
    past, future = (log.filter(pl.col("split") == part).drop("split") for part in ("train", "test"))
    if earlier:
        is_late = pl.col("user") > past["user"].quantile(0.92)
        past, late = past.filter(~is_late), past.filter(is_late)
        cases = late.filter(pl.col("position") > 0).select("user", end="position").with_row_index("case")
        future = cases.join(late, on="user").filter(pl.col("position") <= pl.col("end"))
        future = future.select("position", "item", "step", user=pl.col("case").cast(pl.Int64))
    return Split(past, future)


def gowalla(earlier: bool) -> Split:
    log = _events("gowalla")
    past, future = (log.filter(pl.col("split") == part).drop("split") for part in ("train", "test"))
    return at_random(past, False, 0.1) if earlier else Split(past, future)


def lastfm(earlier: bool) -> Split:
    return at_random(_events("lastfm-plays").select("user", "item", weight="plays"), earlier)


LOGS = {"retail": retail, "supermarket": supermarket, "deskdrop": deskdrop, "tafeng": tafeng}
LOGS |= {name: sequences(name) for name in ("beauty", "movielens-1m", "sports")}
LOGS |= {"diginetica": diginetica, "gowalla": gowalla, "lastfm": lastfm}
