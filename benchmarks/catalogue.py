"""Product pages, replacements, new products and rules, on two real shops. See docs/benchmarks/catalogue.md."""

import tempfile
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

import thali
from benchmarks.common import clock, data_path, main, run_python, show
from thali.baskets import Modular
from thali.selection.top import top_entries, top_n

SHOPS = ("retail", "supermarket")


class Shop(NamedTuple):
    """Order lines (basket, item and, where known, user and time), cut before the latest tenth of the baskets."""

    past: pl.DataFrame
    future: pl.DataFrame
    table: pl.DataFrame | None = None
    names: dict | None = None

    def baskets(self, lines=None):
        return thali.read_baskets((self.past if lines is None else lines).drop("user", strict=False), names=self.names)


@cache
def shop(name, earlier=False):
    """`earlier` cuts the past again, for choosing settings."""
    described = {}
    if name == "retail":
        raw = pl.read_csv(data_path("online-retail/online_retail.csv.gz"), infer_schema=False, null_values=["NA", ""])
        raw = raw.filter(pl.col("Quantity").cast(int) > 0)
        time = pl.col("InvoiceDate").str.to_datetime()
        lines = raw.select(user="CustomerID", basket="InvoiceNo", item="StockCode", time=time)
        names = raw.drop_nulls("Description").group_by(item="StockCode").agg(name=pl.col("Description").mode().min())
        described = {"table": names.sort("item"), "names": dict(names.rows())}
    elif name == "supermarket":
        raw = pl.read_parquet(data_path("supermarket/transactions.parquet"))
        lines = raw.select(user="household_id", basket="basket_id", item="product_id", time="transaction_timestamp")
        described = {"table": pl.read_parquet(data_path("supermarket/products.parquet")).rename({"product_id": "item"})}
    else:
        lists = thali.read_baskets(data_path(name)).to_lists()
        lines = pl.DataFrame({"item": lists}).with_row_index("basket").explode("item", empty_as_null=False)
    lines = lines.unique(["basket", "item"], maintain_order=True)
    order = "time" if "time" in lines else "basket"
    lines = lines.with_columns(pl.col(order).min().over("basket"))
    moments = lines.unique("basket")[order].sort()
    start = moments[int((0.8 if earlier else 0.9) * len(moments))]
    future = lines.filter(pl.col(order) >= start)
    if earlier:
        future = future.filter(pl.col(order) < moments[int(0.9 * len(moments))])
    return Shop(lines.filter(pl.col(order) < start), future, **described)


@cache
def counted(name, earlier=False):
    """The queries about one item are the same for every set model, so the cheapest one stands for all."""
    data = shop(name, earlier)
    return Modular().fit(data.baskets(), item_features=data.table if name == "supermarket" else None)


def shuffled(table):
    return table.with_columns(pl.col(name).shuffle(at) for at, name in enumerate(table.columns[1:]))


def mrr(cases, lists, on):
    """Return MRR@20 x 100 of each case's `wanted`, in ranked lists of `offered`."""
    hits = cases.join(lists.filter(pl.col("rank") <= 20), left_on=[*on, "wanted"], right_on=[*on, "offered"])
    return float(100 * (1 / hits["rank"]).sum() / len(cases))


def ranked(frame, by, over, n=20):
    frame = frame.sort(*by, "offered", descending=[True] * len(by) + [False])
    return frame.with_columns(rank=pl.int_range(1, pl.len() + 1).over(over)).filter(pl.col("rank") <= n)


def plain_partners(past, n=10):
    """Rank partners by shared baskets, and ties by sales."""
    items = past["item"].unique().sort()
    rows, columns = (past[name].rank("dense").to_numpy() - 1 for name in ("basket", "item"))
    held = sparse.csr_array((np.ones(len(past), np.float32), (rows, columns)))
    holders, sales, found = held.T.tocsr(), held.sum(axis=0), []
    for first in range(0, len(items), 2000):
        shared = (holders[first : first + 2000] @ held).tocsr()
        owners = np.arange(shared.shape[0]).repeat(np.diff(shared.indptr)) + first
        scores = np.where(owners == shared.indices, -np.inf, np.log(shared.data) + 1e-5 * np.log(sales)[shared.indices])
        _, best = top_entries(scores.astype(np.float32), shared.indptr.astype(np.int64), n)
        found.append(pl.DataFrame({"item": items[owners[best]], "partner": items[shared.indices[best]]}))
    return pl.concat(found)


def page_measures(pages, data):
    """For each line of a later order: the share of its page that the order holds, and of the order on its page."""
    later = data.future.select("basket", "item").join(data.past, on="item", how="semi")
    later = later.with_columns(others=pl.len().over("basket") - 1).filter(pl.col("others") > 0)
    hits = later.join(pages.select("item", "partner"), on="item")
    hits = hits.join(later, left_on=["basket", "partner"], right_on=["basket", "item"], how="semi")
    best = data.past["item"].value_counts().sort("count", "item", descending=True)["item"]
    return {
        "precision": len(hits) / len(later) / 10,
        "recall": (1 / hits["others"]).sum() / len(later),
        "best_sellers": pages["partner"].is_in(best.head(min(100, len(best) // 20)).implode()).mean(),
        "products": pages["item"].n_unique(),
    }


def together(earlier=False):
    for name in (*SHOPS, "groceries/baskets.csv", "belgian-retail/retail.dat.gz"):
        data = shop(name, earlier)
        show(f"{name}, plain counts", **page_measures(plain_partners(data.past), data))
        show(f"{name}, together", **page_measures(counted(name, earlier).together(), data))


def switches(data):
    """A household had a product twice, and later takes a new product of its type and not the old one."""
    kinds = data.table.select("item", type="product_type").drop_nulls()
    past, future = (lines.select("user", "item").join(kinds, on="item") for lines in (data.past, data.future))
    old = (
        past.group_by("user", "item", "type")
        .len()
        .filter(pl.col("len") > 1)
        .join(future, on=["user", "item"], how="anti")
    )
    new = future.unique().join(past, on=["user", "item"], how="anti").join(past, on="item", how="semi")
    return old.join(new.rename({"item": "wanted"}), on=["user", "type"])


def replacements(earlier=False):
    whole = shop("supermarket", earlier)
    lines = pl.concat([whole.past, whole.future])["item"].value_counts().filter(pl.col("count") >= 30)
    common = whole._replace(past=whole.past.join(lines, on="item", how="semi"))
    for title, data in (("30 lines or more", common), ("raw", whole)):
        cases = switches(data)
        subjects = cases["item"].unique().sort().sample(2500, seed=0)
        cases = cases.filter(pl.col("item").is_in(subjects.implode()))
        sellers = data.past.group_by(offered="item").len().join(data.table, left_on="offered", right_on="item")
        sellers = ranked(sellers.select("offered", "len", type="product_type"), ["len"], "type", 21)
        rival = cases.unique("item").select("item", "type").join(sellers, on="type")
        rival = ranked(rival.filter(pl.col("item") != pl.col("offered")), ["len"], "item")
        show(f"{title}, the type's best sellers", mrr=mrr(cases, rival, ["item"]), cases=len(cases))
        model = Modular().fit(data.baskets()) if data is common else counted("supermarket", earlier)
        table = data.table.rename({name: f"column {at}" for at, name in enumerate(data.table.columns[1:])})
        variants = {"substitutes": model.with_items(table)}
        if data is common:
            undated = Modular().fit(data.past.select("basket", "item"), item_features=table)
            noisy = model.with_items(table.join(shuffled(table), on="item"))
            variants |= {"with no times": undated, "with shuffled columns too": noisy, "with no table": model}
        for variant, asked in variants.items():
            lists = [asked.substitutes(item, n=20).with_row_index("rank", 1) for item in subjects]
            answered = np.mean([len(each) > 0 for each in lists])
            lists = [
                each.select("rank", offered="item", item=pl.lit(item, pl.Int64))
                for item, each in zip(subjects, lists, strict=True)
            ]
            show(f"{title}, {variant}", mrr=mrr(cases, pl.concat(lists), ["item"]), answered=float(answered))


def coverage():
    for name in SHOPS:
        model = counted(name)
        items = pl.Series(model.items_).sample(1000, seed=0)
        show(name, answered=float(np.mean([len(model.substitutes(item)) > 0 for item in items])))


def withheld(data):
    """Return a tenth of the products, and the past without their sales."""
    new = data.past.select("item").unique().sort("item").join(data.table, on="item", how="semi", maintain_order="left")
    new = new.sample(fraction=0.1, seed=0)
    return new, data.past.join(new, on="item", how="anti", maintain_order="left")


def categories(data):
    category = pl.col("product_category").fill_null("") if "product_category" in data.table else pl.lit("")
    return data.table.select("item", category=category)


def new_in_a_cart(ask, data, new, past):
    """The cart is one new product. Another product of a later order that holds it is wanted."""
    others = data.future.join(past, on="item", how="semi").select("basket", wanted="item")
    cases = data.future.join(new, on="item").join(others, on="basket").sort("basket", "item", "wanted")
    cases = cases.sample(fraction=1, shuffle=True, seed=0).unique(["basket", "item"], keep="first")
    cases = cases.join(categories(data), on="item").with_columns(all=0)
    sellers = past.filter(pl.len().over("basket") > 1).group_by("item").len().join(categories(data), on="item")
    sellers = sellers.rename({"item": "offered"}).with_columns(all=0)
    return {
        "thali": mrr(cases, ask(cases["item"].unique().sort()), ["item"]),
        "best_sellers": mrr(cases, ranked(sellers, ["len"], "all"), ["all"]),
        "category": mrr(cases, ranked(sellers, ["len"], "category"), ["category"]),
    }


def new_in_a_list(ask, data, new, past, contexts, cases, subject):
    """Rank the new products for each subject. The rivals go by the mean sales of a product's category."""
    sales = past.group_by("item").len().join(categories(data), on="item").group_by("category").agg(pl.mean("len"))
    offers = new.join(categories(data), on="item").join(sales, on="category").rename({"item": "offered"})
    offers = offers.sort("offered").with_columns(all=0, luck=np.random.default_rng(0).random(len(offers)))
    own = contexts.join(categories(data), on="item").group_by(subject, "category").agg(own=pl.len())
    own = own.join(ranked(offers, ["luck"], "category", 5).drop("rank"), on="category")
    return {
        "thali": mrr(cases, ask(), [subject]),
        "category": mrr(cases.with_columns(all=0), ranked(offers, ["len", "luck"], "all"), ["all"]),
        "own_categories": mrr(
            cases, ranked(own.with_columns(by=pl.col("own") * pl.col("len")), ["by", "luck"], subject), [subject]
        ),
        "chance": float(100 * (1 / np.arange(1, 21)).sum() / len(new)),
    }


def new_for_baskets(model, data, new, past):
    def alone(items):
        return model.complete_many({item: [item] for item in items}, n=20).select("rank", item="basket", offered="item")

    def listed():
        carts = dict(contexts.group_by("basket").agg("item").sort("basket").rows())
        return model.complete_many(carts, n=20, candidates=new["item"]).rename({"item": "offered"})

    contexts = data.future.join(past, on="item", how="semi")
    cases = data.future.join(new, on="item").join(contexts, on="basket", how="semi").rename({"item": "wanted"})
    chosen = cases.select("basket").unique().sort("basket").sample(fraction=1, shuffle=True, seed=0).head(1500)
    contexts, cases = (each.join(chosen, on="basket") for each in (contexts, cases))
    return new_in_a_cart(alone, data, new, past), new_in_a_list(listed, data, new, past, contexts, cases, "basket")


def new_for_events(model, data, new, past):
    def alone(items):
        lists = [model.recommend_for([], cart=[item], n=20).with_row_index("rank", 1) for item in items]
        return pl.concat(
            each.select("rank", offered="item", item=pl.lit(item, items.dtype))
            for item, each in zip(items, lists, strict=True)
        )

    def listed():
        users = cases["user"].unique().sort()
        lists = model.recommend(users, n=20, candidates=new["item"])
        return lists.select("rank", pl.col("user").cast(users.dtype), offered="item")

    cases = data.future.join(new, on="item").join(past, on="user", how="semi").unique(["user", "item"])
    cases = cases.rename({"item": "wanted"})
    contexts = past.join(cases, on="user", how="semi")
    return new_in_a_cart(alone, data, new, past), new_in_a_list(listed, data, new, past, contexts, cases, "user")


def _new_products(fit, measure, names=SHOPS):
    for name in names:
        data = shop(name)
        new, past = withheld(data)
        model = fit(data, past)
        tables = {"": data.table}
        if name == "supermarket":
            tables[", shuffled"] = shuffled(data.table)
        for title, table in tables.items():
            in_cart, in_list = measure(model.with_items(table), data, new, past)
            show(f"{name}{title}, in a cart", **in_cart)
            show(f"{name}{title}, in a list", **in_list)


def new_products(names=SHOPS):
    _new_products(lambda data, past: thali.BasketModel().fit(data.baskets(past)), new_for_baskets, names)


def new_products_in_events(names=SHOPS):
    def fit(data, past):
        return thali.EventModel().fit(thali.read_events(past.drop_nulls("user"), names=data.names))

    _new_products(fit, new_for_events, names)


def vectors(earlier=False):
    """How many of `similar`'s ten are among the ten nearest vectors."""
    for name in SHOPS:
        model, sales = counted(name, earlier), shop(name, earlier).past["item"].value_counts()
        found = model.item_vectors().with_row_index().join(sales, on="item", maintain_order="left")
        matrix = found["vector"].to_numpy()
        for least, most in ((100, np.inf), (30, 99), (1, 29)):
            asked = found.filter(pl.col("count").is_between(least, most)).sample(200, seed=0)
            cosines = matrix[asked["index"]] @ matrix.T
            cosines[np.arange(len(asked)), asked["index"]] = -np.inf
            nearest = top_n(cosines, 10)
            shared = [
                len({*found["item"][nearest[row]]} & {*model.similar(item)["item"]})
                for row, item in enumerate(asked["item"])
            ]
            show(f"{name}, {least} to {most} baskets", overlap=float(np.mean(shared) / 10))


def rules():
    """What a rule adds to one `complete`, and `with_items` beside a save, on the whole supermarket."""
    data = shop("supermarket")
    table = data.table.with_columns(price=(pl.col("item") % 2000 + 1) / 100, in_stock=pl.col("item") % 7 > 0)
    model = Modular().fit(pl.concat([data.past, data.future]).select("basket", "item"), item_features=table)
    ask = partial(model.complete, list(model.items_[100:103]))
    plain = clock(ask, 300)[1]
    show("no rule", items=len(model.items_), ms=1000 * plain)
    for rule in (
        {"where": {"price": {"<": 5}}},
        {"where": {"product_category": ["CHEESE"]}},
        {"where": {"department": ["GROCERY", "DELI"], "price": {"<": 5}, "in_stock": True}},
        {"at_most": {"product_category": 1}},
        {"boost": "price"},
    ):
        show(str(rule)[:46], added_ms=1000 * (clock(partial(ask, **rule), 300)[1] - plain))
    with tempfile.TemporaryDirectory() as folder:
        table.write_parquet(path := Path(folder) / "products.parquet")
        show("save", seconds=clock(partial(model.save, Path(folder) / "model.thali"), 3)[1])
        today, seconds = clock(partial(model.with_items, path), 3)
    show("with_items", seconds=seconds)
    replace = partial(today.substitutes, model.items_[100])
    show("substitutes", first_seconds=clock(replace)[1], later_ms=1000 * clock(replace, 20)[1])


_THALI = """
import sys, time, psutil, thali.baskets, polars as pl
lists = pl.read_parquet(sys.argv[1])["item"].to_list()
thali.baskets.Modular().fit(lists[:50]).together()  # loads the kernels
print(f"  {psutil.Process().memory_info().rss / 1e9:.2f} GB before the work")
start = time.perf_counter()
found = thali.baskets.Modular().fit(lists).together()
print(f"  {time.perf_counter() - start:.2f} s of work: {len(found):,} rules for {found['item'].n_unique():,} products")
"""
_MLXTEND = """
import sys, time, psutil, pandas as pd, polars as pl
from mlxtend.frequent_patterns import association_rules, fpgrowth
from mlxtend.preprocessing import TransactionEncoder
lists = pl.read_parquet(sys.argv[1])["item"].to_list()
print(f"  {psutil.Process().memory_info().rss / 1e9:.2f} GB before the work")
start = time.perf_counter()
encoder = TransactionEncoder().fit(lists)
sets = fpgrowth(pd.DataFrame(encoder.transform(lists), columns=encoder.columns_), float(sys.argv[2]), max_len=2)
found = association_rules(sets, len(lists), min_threshold=0)
products = found["antecedents"].nunique()
print(f"  {time.perf_counter() - start:.2f} s of work: {len(found):,} rules for {products:,} products")
"""


def fpgrowth(supports=(0.01, 0.002)):
    """From lists of items to pair rules, each in a process of its own, on all of Online Retail."""
    data = shop("retail")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "baskets.parquet"
        pl.concat([data.past, data.future]).group_by("basket").agg("item").write_parquet(path)
        runs = {"thali": (_THALI, path)} | {f"fpgrowth, support {least}": (_MLXTEND, path, least) for least in supports}
        for title, arguments in runs.items():
            seconds, gigabytes = run_python("-W", "ignore", "-c", *arguments)
            show(title, process_seconds=seconds, peak_gb=gigabytes)


if __name__ == "__main__":
    main(together, replacements, coverage, new_products, new_products_in_events, vectors, rules, fpgrowth)
