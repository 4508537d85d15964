"""EventModel on cold items and strangers, beside TF-IDF, LightFM and a smoothed group-by, and in a closed loop."""

import copy
import os
import time
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

import thali
from benchmarks import event_logs
from benchmarks.common import data_path, main, show
from benchmarks.event_rivals import Past, ndcg
from benchmarks.events import EARLIER, report, user_lists

MOST_USERS = 4000


@cache
def catalogue(name, earlier):
    """Cut a log before its latest tenth. The table holds every item of the log, and Steam's has no release dates."""
    log = pl.read_parquet(data_path(f"{name}/events.parquet")).select("user", "item", "time")
    table = pl.read_parquet(data_path(f"{name}/items.parquet")).drop("released", strict=False)
    split = event_logs.by_date(log.with_columns(pl.col("time").cast(pl.Datetime("us"))), earlier)
    table = pl.concat(split).select("item").unique().join(table.unique("item"), on="item", how="left").sort("item")
    return Past(split), table


def cold_cases(past, table):
    """Return the items that the past lacks, and the users who later take one, with those that they take."""
    cold = table.filter(~pl.col("item").is_in(past.items))["item"].to_list()
    later = past.split.new_items().filter(pl.col("item").is_in(cold)).group_by("user").agg(pl.col("item").unique())
    later = later.sort("user").sample(min(MOST_USERS, len(later)), seed=0)
    return cold, later["user"].to_list(), later["item"].to_list()


def texts(table):
    return table.select(pl.concat_str(pl.col(pl.String), separator=" ", ignore_nulls=True)).to_series().to_list()


def best_of(scores, items):
    return np.array(items)[np.argsort(-scores, axis=1, kind="stable")[:, :10]].tolist()


def tfidf(past, table, fading, ngrams):
    """The cosine with the user's items, each weighing `fading` of the next."""
    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectors = TfidfVectorizer(ngram_range=(1, ngrams), sublinear_tf=True).fit_transform(texts(table))
    (cold, users, wanted), log = cold_cases(past, table), past.split.past
    back = log.select(pl.col("time").rank("ordinal", descending=True).over("user") - 1).to_series().to_numpy()
    cells = past.user, table["item"].search_sorted(log["item"]).to_numpy()
    profiles = sparse.csr_array((fading ** back.astype(float), cells), (len(past.users), len(table)))
    scores = (
        profiles[np.searchsorted(past.users, users)] @ vectors @ vectors[table["item"].search_sorted(pl.Series(cold))].T
    )
    return ndcg(best_of(scores.toarray(), cold), wanted)


def lightfm(past, table, factors, epochs):
    """WARP on each item's words and its id. Return the figures for cold items, and for all."""
    from lightfm import LightFM
    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfVectorizer

    words = TfidfVectorizer(min_df=2, norm="l1").fit_transform(texts(table))
    is_sold = table["item"].is_in(past.items).to_numpy()
    features = sparse.hstack([words, sparse.diags(0.3 * is_sold)]).tocsr().astype(np.float32)
    cells = past.user, table["item"].search_sorted(past.split.past["item"]).to_numpy()
    had = sparse.csr_matrix((np.ones(len(past.user)), cells), (len(past.users), len(table))).sign()
    model = LightFM(factors, loss="warp", random_state=0).fit(
        had.tocoo(), item_features=features, epochs=epochs, num_threads=2
    )
    biases, vectors = model.get_item_representations(features)
    (cold, users, wanted), cases = cold_cases(past, table), past.new.some(MOST_USERS)
    scores = model.user_embeddings[np.searchsorted(past.users, users)] @ vectors[~is_sold].T + biases[~is_sold]
    overall = model.user_embeddings[cases.users] @ vectors.T + biases - 1e9 * had[cases.users].toarray()
    return ndcg(best_of(scores, cold), wanted), ndcg(best_of(overall, table["item"].to_list()), cases.wanted)


def figures(past, table, given):
    """Return NDCG@10 among cold items and among all, and the fit's processor time."""
    start, options = time.process_time(), {} if given is None else {"item_features": given, "new_items": True}
    model = thali.EventModel().fit(past.split.past.drop("step"), **options)
    seconds, cases = time.process_time() - start, past.new.some(MOST_USERS)
    overall = ndcg(user_lists(model, past, cases, repeats="never")[0], cases.wanted)
    if given is None:
        return None, overall, seconds
    cold, users, wanted = cold_cases(past, table)
    lists = dict(model.recommend(users, candidates=cold).group_by("user").agg("item").iter_rows())
    return ndcg([lists[user] for user in users], wanted), overall, seconds


def content():
    """VECTORS may name a folder with a table from `thali embed` for each log, as amazon-games.parquet."""
    for name in ("amazon-games", "steam-reviews"):
        past, table = catalogue(name, EARLIER)
        best = max(product([0.6, 0.8, 1], [1, 2]), key=lambda each: tfidf(*catalogue(name, True), *each).mean())
        rival, (_, plain, plain_seconds) = tfidf(past, table, *best), figures(past, table, None)
        tables = {"titles": table}
        if "VECTORS" in os.environ:
            vectors = pl.read_parquet(Path(os.environ["VECTORS"], f"{name}.parquet")).select("item", "title_vector")
            tables["titles and vectors"] = table.join(vectors.unique("item"), on="item", how="left")
        for what, given in tables.items():
            cold, overall, seconds = figures(past, table, given)
            report(f"{name}, {what}: cold, over TF-IDF", cold, rival)
            report(f"{name}, {what}: all, over ids alone", overall, plain, fit_ratio=seconds / plain_seconds)


def hybrid():
    """LightFM, tuned on the period before."""
    for name in ("amazon-games", "steam-reviews"):
        tried = {each: lightfm(*catalogue(name, True), *each) for each in product([32, 96], [5, 15])}
        for at, what in enumerate(("cold", "all")):
            best = max(tried, key=lambda each: tried[each][at].mean())
            report(f"{name}: LightFM, {what}", lightfm(*catalogue(name, EARLIER), *best)[at], settings=best)


def noise():
    """Ten columns of noise in the item table, the user table and the context, and the supermarket's real tables."""
    rng = np.random.default_rng(0)

    def junk(frame):
        columns = {f"noise {at}": rng.integers(3**at + 2, size=len(frame)).astype(str) for at in range(7)}
        return frame.with_columns(**columns, **{f"noise {at}": rng.random(len(frame)) for at in range(7, 10)})

    tmall = pl.read_parquet(data_path("tmall-brands/events.parquet"))
    logs = {"deskdrop": event_logs.deskdrop(EARLIER), "tmall": event_logs.by_date(tmall, EARLIER)}
    for name, split in (logs | {"supermarket": event_logs.supermarket(EARLIER)}).items():
        past, log = Past(split), split.past.drop("step")
        if name == "supermarket":
            products, homes = (
                pl.read_parquet(data_path(f"supermarket/{each}.parquet")) for each in ("products", "demographics")
            )
            given = thali.EventModel().fit(log, item_features=products, user_features=homes, new_items=True)
        else:
            items, users = (junk(log.select(side).unique().sort(side)) for side in ("item", "user"))
            noisy = thali.read_events(junk(log), context=[f"noise {at}" for at in range(7)])
            given = thali.EventModel().fit(noisy, item_features=items, user_features=users, new_items=True)
        models = given, thali.EventModel().fit(log)
        for what, cases, options in (("next", past.next, {}), ("new items", past.new, {"repeats": "never"})):
            report(
                f"{name}: {what}, with tables over without",
                *(ndcg(user_lists(each, past, cases, **options)[0], cases.wanted) for each in models),
            )


def group_by(past, groups, half_life, smoothing):
    """Each group's fading count of first-time users, smoothed by everyone's."""
    firsts = past.sort("time").unique(["user", "item"], keep="first", maintain_order=True)
    firsts = firsts.with_columns(weight=0.5 ** (pl.int_range(pl.len()).reverse() / half_life))
    overall = firsts.group_by("item").agg(share=pl.sum("weight") / firsts["weight"].sum())

    def best(group):
        own = firsts.filter(pl.col("group") == group).group_by("item").agg(pl.sum("weight"))
        scores = overall.join(own, on="item", how="left").fill_null(0)
        return scores.top_k(10, by=pl.col("weight") + smoothing * pl.col("share"))["item"].to_list()

    return list(map({group: best(group) for group in set(groups)}.get, groups))


def first_visits(log, cut, hidden=()):
    """Return the past without the hidden users, and the group and items of each stranger's first later visit."""
    past = log.filter(pl.col("time") < cut, ~pl.col("user").is_in(hidden))
    later = log.filter(pl.col("time") >= cut, ~pl.col("user").is_in(past["user"].unique().implode())).sort("time")
    later = later.filter(pl.col("visit") == pl.col("visit").first().over("user"))
    return past, later.group_by("user").agg(pl.first("group"), pl.col("item").unique()).sort("user")


def retail_by_country(earlier):
    raw = pl.read_csv(data_path("online-retail/online_retail.csv.gz"), infer_schema=False, null_values=["NA", ""])
    raw = raw.filter(pl.col("StockCode").str.contains(r"^\d{5}"), pl.col("Quantity").cast(pl.Float64) > 0)
    log = raw.select(
        user="CustomerID",
        item="StockCode",
        visit="InvoiceNo",
        time=pl.col("InvoiceDate").str.to_datetime(),
        group="Country",
    )
    log = log.drop_nulls()
    log = log.filter(pl.col("time") < log["time"].quantile(0.7)) if earlier else log
    foreign = log.filter(pl.col("group") != "United Kingdom")["user"].unique().sort()
    past, visits = first_visits(log, log["time"].quantile(0.7), foreign.sample(fraction=0.5, seed=0).to_list())
    return past.rename({"visit": "basket"}), visits.filter(pl.col("group") != "United Kingdom")


def globo_by_device(earlier):
    log = pl.read_parquet(data_path("globo/events.parquet")).sort("time").head(588_000 if earlier else 600_000)
    log = log.select("user", "item", "time", visit="session", group=pl.col("device").cast(pl.String))
    past, visits = first_visits(log, log["time"].quantile(0.98))
    return past.drop("visit"), visits


def strangers():
    """NDCG@10 of a first visit."""
    for load in (retail_by_country, globo_by_device):

        def rival(past, visits, settings):
            return ndcg(group_by(past, visits["group"].to_list(), *settings), visits["item"].to_list())

        earlier, (past, visits) = load(True), load(EARLIER)
        best = max(
            product([300, 1000, 3000, 30_000, 300_000], [30, 300, 3000]), key=lambda each: rival(*earlier, each).mean()
        )
        model = thali.EventModel().fit(thali.read_events(past, context=["group"]))
        lists = {group: model.trending(context={"group": group})["item"].to_list() for group in set(visits["group"])}
        wanted, plain = visits["item"].to_list(), [model.trending()["item"].to_list()] * len(visits)
        ours = ndcg([lists[group] for group in visits["group"]], wanted)
        report(load.__name__, ours, rival(past, visits, best), no_context=ndcg(plain, wanted).mean(), settings=best)


class Shop:
    """A made-up shop whose visitors take only what is shown. Each likes one of eight kinds, and items keep arriving."""

    def __init__(self, seed, n_users=400):
        self.rng = np.random.default_rng(seed)
        self.tastes, self.kinds, self.appeal = self.rng.integers(8, size=n_users), np.zeros(0, int), np.zeros(0)
        self.had, self.day = np.zeros((n_users, 2000), bool), 0

    def stock(self, count):
        first = len(self.kinds)
        self.kinds, self.appeal = (
            np.append(self.kinds, self.rng.integers(8, size=count)),
            np.append(self.appeal, self.rng.beta(1, 3, count)),
        )
        return pl.DataFrame(
            {"item": range(first, first + count), "kind": [f"kind {kind}" for kind in self.kinds[first:]]}
        )

    def visit(self, lists):
        """Return what was shown, and what was taken."""
        self.day += 1
        users, items = lists["user"].to_numpy(), lists["item"].to_numpy()
        chances = (
            self.appeal[items] * np.where(self.kinds[items] == self.tastes[users], 0.6, 0.02) * ~self.had[users, items]
        )
        clicked = self.rng.random(len(items)) < chances
        self.had[users[clicked], items[clicked]] = True
        shown = lists.select(
            "user", "item", time=1_780_000_000 + 86_400 * self.day + 60 * pl.col("user"), clicked=clicked
        )
        return shown, shown.filter("clicked").drop("clicked")

    def visitors(self):
        return np.flatnonzero(self.rng.random(len(self.tastes)) < 0.25)


@cache
def opened(seed, new_items):
    """A month in which items are shown at random, and the model of it."""
    shop = Shop(seed)
    table, visits = shop.stock(160), []
    for _ in range(30):
        users = shop.visitors().repeat(10)
        visits.append(
            shop.visit(
                pl.DataFrame({"user": users, "item": shop.rng.integers(160, size=len(users))}).unique(
                    maintain_order=True
                )
            )
        )
    return shop, thali.EventModel().fit(
        pl.concat(taken for _, taken in visits), item_features=table, new_items=new_items
    )


def closed_loop(seed, new_items, policy, days=40):
    (shop, model), clicks = opened(seed, new_items), 0
    shop = copy.deepcopy(shop)
    for _ in range(days):
        model = model.updated(item_features=shop.stock(8))
        lists = model.recommend(shop.visitors(), repeats="never", explore=0.1 * (policy == "explore=0.1"))
        if policy == "at random":
            drawn = shop.rng.choice(np.setdiff1d(range(len(shop.kinds)), model.items_), len(lists))
            lists = lists.with_columns(item=pl.when(pl.col("rank") == 10).then(drawn).otherwise("item"))
        shown, taken = shop.visit(lists)
        model, clicks = model.updated(taken, impressions=shown), clicks + len(taken)
    return clicks


def exploring():
    """Clicks in forty days. Exploring at random gives a tenth of the places to any item that has none."""
    for new_items in (False, True):
        policies = "none", "at random", "explore=0.1"
        found = {policy: np.array([closed_loop(seed, new_items, policy) for seed in range(3)]) for policy in policies}
        for policy, clicks in found.items():
            show(f"{new_items=}, {policy}", over_none=clicks.mean() / found["none"].mean(), by_seed=clicks.tolist())


if __name__ == "__main__":
    main(content, hybrid, noise, strangers, exploring)
