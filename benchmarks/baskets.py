"""Basket completion beside plain counting and EASE, customers' lists beside ALS, and FLID beside a plain C trainer.

Needs a C compiler for `flid_speed` and the package `implicit` for `customers`.
"""

import ctypes
import subprocess
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse
from scipy.linalg import lapack
from threadpoolctl import threadpool_limits

import thali
from benchmarks.common import clock, data_path, main, run_python, show
from thali.baskets import FLID, BasketModel, Modular
from thali.baskets.record.carts import CART_SIZES, cut_carts
from thali.baskets.record.flic import Flic
from thali.data.carts import read_carts
from thali.data.containers import Baskets
from thali.data.ids import Vocabulary
from thali.numerics.arrays import starts_of
from thali.numerics.rows import Rows
from thali.selection.top import top_n

REGISTRIES = "apparel bath bedding carseats diaper feeding furniture gear health media safety strollers toys".split()  # noqa: SIM905
FILES = {
    **{name: f"baby-registries/1_100_100_100_{name}_regs.csv" for name in REGISTRIES},
    "Groceries": "groceries/baskets.csv",
    "Belgian retail": "belgian-retail/retail.dat.gz",
    "Online Retail": "online-retail/online_retail.csv.gz",
}
DATED = ("Supermarket", "Online Retail")
RIDGES = (3, 10, 30, 100, 300, 1000, 3000)


def as_baskets(sets, n_items):
    return Baskets(sets=sets.take(np.flatnonzero(sets.sizes)), items=Vocabulary(tuple(range(n_items))))


def matrix(sets, n_items):
    return sparse.csr_array((np.ones(len(sets.indices), np.float32), sets.indices, sets.starts), (len(sets), n_items))


def split(sets, seed):
    """Return nine tenths and one tenth."""
    order = np.random.default_rng(seed).permutation(len(sets))
    return sets.take(order[len(sets) // 10 :]), sets.take(order[: len(sets) // 10])


@cache
def load(name):
    """Return training and test baskets over the items seen 20 times or more, and the number of those."""
    sets = thali.read_baskets(data_path(FILES[name])).sets
    common = np.bincount(sets.indices) >= 20
    sets = sets.where(common[sets.indices])
    sets = Rows(sets.starts, (np.cumsum(common, dtype=np.int32) - 1)[sets.indices])
    return *split(sets.take(np.flatnonzero(sets.sizes)), seed=0), int(common.sum())


def reciprocal_ranks(score, baskets, most_hidden=4):
    """Return each basket's mean reciprocal rank, cut at 20, of up to `most_hidden` items that are hidden in turn."""
    rng = np.random.default_rng(1)
    baskets = baskets.take(np.flatnonzero(baskets.sizes > 1))
    cases = [(at, item) for at in range(len(baskets)) for item in rng.permutation(baskets[at])[:most_hidden]]
    owners, hidden = np.array(cases).T
    values = []
    for block in np.array_split(np.arange(len(cases)), len(cases) // 200 + 1):
        contexts = baskets.take(owners[block])
        contexts = contexts.where(contexts.indices != hidden[block][contexts.owners()])
        scores = score(contexts)
        scores[contexts.owners(), contexts.indices] = -np.inf
        own = scores[np.arange(len(block)), hidden[block]][:, None]
        ranks = (scores > own).sum(axis=1) + ((scores == own).sum(axis=1) + 1) / 2
        values.append(np.where(ranks <= 20, 100 / ranks, 0))
    return np.bincount(owners, np.concatenate(values)) / np.bincount(owners)


def mrr(score, baskets):
    return float(reciprocal_ranks(score, baskets).mean())


def fitted(model, sets, n_items):
    """Fit a thali model, and return the function that scores a block of contexts."""
    return model.fit(as_baskets(sets, n_items))._completer.log_chances


def fit_ease(sets, n_items, ridge):
    """EASE (Steck, 2019) in float32, inverted through its Cholesky factor."""
    baskets = matrix(sets, n_items)
    gram = (baskets.T @ baskets).toarray(order="F")
    gram[np.diag_indices(n_items)] += ridge
    upper = lapack.spotri(lapack.spotrf(gram, overwrite_a=True)[0], overwrite_c=True)[0]
    weights = np.add(upper, upper.T, order="C")
    weights /= -np.diag(upper)
    return lambda contexts: matrix(contexts, n_items) @ weights


@cache
def best_ridge(name):
    train, _, n_items = load(name)
    rest, validation = split(train, seed=2)
    ridges = RIDGES if n_items < 1000 else RIDGES[1:5]
    return max(ridges, key=lambda ridge: mrr(fit_ease(rest, n_items, ridge), validation))


def completion():
    table = {}
    for name in FILES:
        train, test, n_items = load(name)
        ours = reciprocal_ranks(fitted(BasketModel(), train, n_items), test)
        ease = reciprocal_ranks(fit_ease(train, n_items, best_ridge(name)), test)
        table[name] = ours.mean(), ease.mean()
        error = (ours - ease).std() / np.sqrt(len(ours))
        popular = mrr(fitted(Modular(), train, n_items), test)
        show(name, thali=ours.mean(), ease=ease.mean(), gap_error=error, ridge=best_ridge(name), modular=popular)
    ours, ease = np.mean([table[name] for name in REGISTRIES], axis=0)
    show("13 registries, mean", thali=ours, ease=ease)


def by_date(lines, basket, item, time):
    """Return the earlier nine tenths of the baskets and the latest tenth, as lists."""
    baskets = lines.group_by(basket).agg(item, pl.min(time)).sort(time, basket)[item].to_list()
    return baskets[: -(len(baskets) // 10)], baskets[-(len(baskets) // 10) :]


def raw_baskets(name):
    if name == "Supermarket":
        lines = pl.read_parquet(data_path("supermarket/transactions.parquet")).filter(pl.col("quantity") > 0)
        return by_date(lines, "basket_id", "product_id", "transaction_timestamp")
    if name == "Online Retail":
        lines = pl.read_csv(data_path(FILES[name]), infer_schema=False, null_values="NA")
        lines = lines.filter(pl.col("CustomerID").is_not_null(), pl.col("Quantity").cast(int) > 0)
        return by_date(lines, "InvoiceNo", "StockCode", "InvoiceDate")
    if name == "Ta-Feng":
        baskets = pl.read_parquet(data_path("events/tafeng.parquet")).group_by("user", "basket").agg("item")
        baskets, last = baskets.sort("user", "basket"), pl.col("basket") == pl.max("basket").over("user")
        return baskets.filter(~last)["item"].to_list(), baskets.filter(last)["item"].to_list()
    baskets = thali.read_baskets(data_path(FILES[name])).to_lists()
    return baskets[: -(len(baskets) // 10)], baskets[-(len(baskets) // 10) :]


def fit_counts(sets, n_items):
    """Add up the share of each cart item's baskets that hold the candidate, one of k items counting 1 / (k - 1)."""
    baskets, several = matrix(sets, n_items), sets.sizes > 1
    pairs = (baskets.T * (several / np.maximum(sets.sizes - 1, 1)).astype(np.float32)).tocsr() @ baskets
    shares, popularity = 1 / (baskets.sum(axis=0) + 10), baskets.T @ several.astype(np.float32)
    return lambda carts: (
        ((matrix(carts, n_items) * shares).tocsr() @ pairs).toarray() + 0.001 * popularity / popularity.max()
    )


def cart_ranks(score, baskets, size, n_carts=8000):
    """Cut baskets to carts. Return each one's reciprocal rank, cut at 20 and averaged over the items that it lacks."""
    rng = np.random.default_rng(1)
    chosen = np.resize(rng.permutation(np.flatnonzero(baskets.sizes > 1)), n_carts)
    carts, rests = cut_carts(baskets.take(chosen), size, rng)
    values = []
    for block in np.array_split(np.arange(n_carts), n_carts // 40):
        some, wanted = carts.take(block), rests.take(block)
        scores = score(some)
        scores[some.owners(), some.indices] = -np.inf
        lists = top_n(scores, 20)
        hits = np.isin(lists.keys(), wanted.keys()) * 100 / (lists.places() + 1)
        values.append(np.bincount(lists.owners(), hits, len(block)) / wanted.sizes)
    return np.bincount(chosen, np.concatenate(values))[np.unique(chosen)] / np.unique_counts(chosen).counts


def commonest(score, baskets, n_carts=1000):
    """Return the largest share of small carts' top tens that one item leads, and that one item is in."""
    rng = np.random.default_rng(2)
    chosen = baskets.take(rng.choice(np.flatnonzero(baskets.sizes > 1), n_carts))
    carts = cut_carts(chosen, rng.choice(CART_SIZES[:2], n_carts), rng)[0]
    scores = score(carts)
    scores[carts.owners(), carts.indices] = -np.inf
    lists = top_n(scores, 10).indices
    return {"leads": np.bincount(lists[::10]).max() / n_carts, "is_in": np.bincount(lists).max() / n_carts}


def later_baskets(names=("Supermarket", "Online Retail", "Ta-Feng", "Belgian retail")):
    """Every item is kept, and the models complete later baskets that are cut to one item, to three, and whole."""
    for name in names:
        earlier, later = raw_baskets(name)
        train = thali.read_baskets(earlier, layout="lists")
        test, n_items = read_carts(later, train.items)[0], len(train.items)
        # Only the order of times matters, and only to the factor for what sells now.
        times = pl.Series(np.arange(len(train))) if name in DATED else None
        completer = BasketModel().fit(replace(as_baskets(train.sets, n_items), time=times))._completer
        models = {"thali": replace(completer, trends=None).log_chances, "counts": fit_counts(train.sets, n_items)}
        if name in DATED:
            models["with_times"] = completer.log_chances
        if n_items < 5000:
            rest, last = (train.sets.take(rows) for rows in np.split(np.arange(len(train)), [len(train) * 9 // 10]))
            ridge = max(RIDGES[2:], key=lambda ridge: cart_ranks(fit_ease(rest, n_items, ridge), last, 3, 2000).mean())
            models["ease"] = fit_ease(train.sets, n_items, ridge)
        ratios = []
        for size, label in zip(CART_SIZES, ("1 item", "3 items", "whole"), strict=True):
            ranks = {who: cart_ranks(score, test, size) for who, score in models.items()}
            means, gaps = {who: values.mean() for who, values in ranks.items()}, ranks["thali"] - ranks["counts"]
            ratios.append(means["thali"] / means["counts"])
            show(f"{name}, {label}", **means, ratio=ratios[-1], error=gaps.std() / len(gaps) ** 0.5 / means["counts"])
        for who in ("thali", "counts"):
            show(f"{name}, the commonest suggestion of {who}", **commonest(models[who], test))
        show(f"{name}, mean", items=n_items, ratio=np.mean(ratios))


def fit_speed():
    train, test, n_items = load("Belgian retail")
    ease, ease_seconds = clock(lambda: fit_ease(train, n_items, 100), repeats=2)
    ours, seconds = clock(lambda: fitted(BasketModel(), train, n_items), repeats=3)
    show("BasketModel, Belgian retail", seconds=seconds, mrr=mrr(ours, test))
    show("EASE, ridge 100", seconds=ease_seconds, mrr=mrr(ease, test))


def fit_memory():
    train = load("Belgian retail")[0]
    with tempfile.TemporaryDirectory() as folder:
        pl.DataFrame({"basket": train.owners(), "item": train.indices}).write_csv(f"{folder}/retail.csv")
        seconds, peak = run_python("-m", "thali", "fit", "baskets", f"{folder}/retail.csv", "-o", f"{folder}/m.thali")
    show("thali fit baskets, Belgian retail", seconds=seconds, gigabytes=peak)


def ndcg(score, known, wanted, n_items):
    users = np.flatnonzero((known.sizes > 0) & (wanted.sizes > 0))
    known, wanted = known.take(users), wanted.take(users)
    scores = score(users, known)
    scores[known.owners(), known.indices] = -np.inf
    hits = np.take_along_axis(matrix(wanted, n_items).toarray(), top_n(scores, 10).indices.reshape(-1, 10), axis=1)
    discounts = 1 / np.log2(np.arange(2, 12))
    return float(np.mean(hits @ discounts / np.cumsum(discounts)[np.minimum(wanted.sizes, 10) - 1]))


def hide_fifth(sets, seed):
    """Return each row without a random fifth of its items, and that fifth."""
    owners = sets.owners()
    hidden = np.empty(len(owners), bool)
    shuffled = np.lexsort((np.random.default_rng(seed).random(len(owners)), owners))
    hidden[shuffled] = np.arange(len(owners)) - sets.starts[owners] < sets.sizes[owners] // 5
    return sets.where(~hidden), sets.where(hidden)


def customers():
    from implicit.cpu.als import AlternatingLeastSquares

    def fit_als(sets, factors, ridge, alpha):
        with threadpool_limits(1, "blas"):
            als = AlternatingLeastSquares(factors=factors, regularization=ridge, alpha=alpha, random_state=0)
            als.fit(sparse.csr_matrix(matrix(sets, n_items), dtype=np.float32).copy(), show_progress=False)
        return lambda users, _: als.user_factors[users] @ als.item_factors.T

    baskets = thali.read_baskets(data_path(FILES["Online Retail"]), basket="CustomerID")
    n_items = len(baskets.items)
    train, test = hide_fifth(baskets.sets, seed=0)
    rest, validation = hide_fifth(train, seed=1)
    grid = [(factors, *pair) for factors in (64, 128, 256) for pair in ((10, 1), (10, 3), (30, 3), (30, 10), (100, 10))]
    best = max(grid, key=lambda settings: ndcg(fit_als(rest, *settings), rest, validation, n_items))
    gains = fitted(BasketModel(), train, n_items)
    show("BasketModel", ndcg=ndcg(lambda _, known: gains(known), train, test, n_items))
    show(f"ALS (factors, ridge, alpha) = {best}", ndcg=ndcg(fit_als(train, *best), train, test, n_items))


def plain_trainer():
    """Compile the C baseline, which lies beside the data and is no part of thali."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "flid_plain.so"
        source = data_path("../baselines/flid_plain.c")
        subprocess.run(["cc", "-O3", "-march=native", "-shared", "-fPIC", source, "-o", library, "-lm"], check=True)
        train = ctypes.CDLL(str(library)).train
    array, count = np.ctypeslib.ndpointer(flags="C"), ctypes.c_int64
    train.argtypes = [array, array, array, count, array, count, array, array, ctypes.c_int, ctypes.c_double]
    return train


def flid_speed(dimensions=40, ratio=10, epochs=5):
    train, test, n_items = load("Belgian retail")
    model = FLID(n_dimensions=dimensions, noise_ratio=ratio, epochs=epochs, optimizer="sgd")
    ours, seconds = clock(lambda: fitted(model, train, n_items), repeats=3)

    # The baseline's noise is drawn before its clock starts. Ours is drawn on the clock.
    rng, n_noise = np.random.default_rng(0), ratio * len(train)
    chances = (np.bincount(train.indices, minlength=n_items) + 0.5) / (len(train) + 1)
    holders = [rng.choice(n_noise, count, replace=False) for count in rng.binomial(n_noise, chances)]
    items = np.repeat(np.arange(n_items, dtype=np.int32), list(map(len, holders)))
    noise = Rows.from_pairs(np.concatenate(holders), items, n_noise)
    sets = Rows(starts_of(np.append(train.sizes, noise.sizes)), np.append(train.indices, noise.indices))
    utilities, log_z = np.log(chances / (1 - chances)), -np.log1p(-chances).sum()
    offsets = np.bincount(sets.owners(), utilities[sets.indices], len(sets)) - log_z + np.log(ratio)
    order = rng.integers(len(sets), size=epochs * len(sets))
    weights, plain = rng.uniform(0, 0.001, (n_items, dimensions)), plain_trainer()
    arguments = sets.starts, sets.indices, offsets, len(train), order, len(order), utilities, weights, dimensions, log_z
    _, plain_seconds = clock(lambda: plain(*arguments))
    theirs = Flic.without_pairs(
        utilities.astype(np.float32), weights.astype(np.float32), np.ones(dimensions, np.float32)
    )
    show("FLID", steps=len(order), seconds=seconds, mrr=mrr(ours, test), speed_up=plain_seconds / seconds)
    show("plain C", steps=len(order), seconds=plain_seconds, mrr=mrr(theirs.gains, test))


def flid_registries():
    table = []
    for name in REGISTRIES:
        train, test, n_items = load(name)
        table.append([mrr(fitted(model, train, n_items), test) for model in (FLID(), Modular())])
        show(name, flid=table[-1][0], modular=table[-1][1])
    flid, modular = np.array(table).T
    show("13 registries", flid=flid.mean(), modular=modular.mean(), wins=int((flid > modular).sum()))


if __name__ == "__main__":
    main(later_baskets, completion, fit_speed, fit_memory, customers, flid_speed, flid_registries)
