"""Xu and Zhu's "Discriminative Infinite Latent Feature Models": its tables and figures, with default settings."""

from functools import cache, partial
from itertools import product

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

import thali
from benchmarks.common import RESULTS, clock, data_path, show
from thali.links import LFRM, MedLFRM
from thali.ratings import BPMF, IPM3F, M3F, PMF

RATINGS = {"MovieLens 1M": "movielens-1m/ratings.csv.gz", "EachMovie sample": "eachmovie/ratings_sample.csv.gz"}
MODELS = {
    "M3F": M3F,
    "PMF": PMF,
    "BPMF": BPMF,
    "IPM3F": IPM3F,
    "Gibbs M3F": partial(M3F, method="gibbs"),
    "Gibbs IPM3F": partial(IPM3F, method="gibbs"),
}
PAPER_NMAE = {"M3F": (0.4156, 0.4397), "PMF": (0.4332, 0.4466), "BPMF": (0.4235, 0.4352), "IPM3F": (0.4031, 0.4211)}
PAPER_FEATURES_PER_USER = 40
TRUNCATIONS = (5, 10, 20, 100, 300)


@cache
def weak_partition(data, seed):
    """Draw 5,000 users, and hold out one random rating by each."""
    ratings = pl.read_csv(data_path(RATINGS[data])).select("user", "item", "rating")
    rng = np.random.default_rng(seed)
    users = rng.choice(np.unique(ratings["user"]), 5000, replace=False)
    ratings = ratings[rng.permutation(len(ratings))].filter(pl.col("user").is_in(users.tolist()))
    held = ratings["user"].is_first_distinct()
    return ratings.filter(~held), ratings.filter(held)


@cache
def fitted(name, data, seed, **settings):
    return MODELS[name](progress=False, **settings).fit(weak_partition(data, seed)[0])


def nmae(predict, data, seed):
    """Return the mean absolute error over that of uniform guesses at uniform ratings."""
    train, test = weak_partition(data, seed)
    n_levels = train["rating"].n_unique()
    errors = predict(test["user"], test["item"]) - test["rating"].to_numpy()
    return float(np.abs(errors).mean() / ((n_levels**2 - 1) / (3 * n_levels)))


def summary(values):
    return f"{np.mean(values):.4f}±{np.std(values, ddof=1):.4f}"


def table_1():
    for column, data in enumerate(RATINGS):
        for name, paper in PAPER_NMAE.items():
            models = [fitted(name, data, seed) for seed in range(3)]
            levels = [nmae(model.predict_level, data, seed) for seed, model in enumerate(models)]
            means = [nmae(model.predict, data, seed) for seed, model in enumerate(models)]
            show(f"NMAE, {data}, {name}", paper=paper[column], ours=summary(levels), unrounded=summary(means))


def figures():
    data = "MovieLens 1M"
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    held, errors, counts = figure.subplots(1, 3)

    model = fitted("IPM3F", data, 0)
    per_user = model.memberships_.sum(axis=1)
    show("Features per user", prior=model.concentration, paper=PAPER_FEATURES_PER_USER, ours=float(per_user.mean()))
    held.hist(per_user, bins=40, label="thali, after the fit")
    held.axvline(model.concentration, color="grey", linestyle=":", label="the prior's mean")
    held.axvline(PAPER_FEATURES_PER_USER, color="black", linestyle="--", label='the paper: "around 40"')
    held.set(title="Figure 1: features per user", xlabel="expected features held", ylabel="users", xlim=(0, 60))
    held.set_ylim(top=1.4 * held.get_ylim()[1])  # room for the legend
    held.legend(loc="upper right", framealpha=1)

    models = [
        model if most == model.max_features else fitted("IPM3F", data, 0, max_features=most) for most in TRUNCATIONS
    ]
    scores = [nmae(model.predict_level, data, 0) for model in models]
    sizes = [float(model.memberships_.sum(axis=1).mean()) for model in models]
    for model, score, size in zip(models, scores, sizes, strict=True):
        show(f"Truncation {model.max_features}", nmae=score, features=model.n_features_, per_user=size)
    errors.plot(TRUNCATIONS, scores, "o-", label="thali, first partition")
    errors.axhline(PAPER_NMAE["IPM3F"][0], color="black", linestyle="--", label="the paper's table 1")
    errors.set(title="Figure 2: error", xlabel="truncation", xscale="log", ylabel="NMAE", ylim=(0.38, 0.43))
    errors.legend()
    counts.plot(TRUNCATIONS, [model.n_features_ for model in models], "o-", label="in use")
    counts.plot(TRUNCATIONS, sizes, "s-", label="per user")
    counts.set(
        title="Figure 2: features inferred", xlabel="truncation", xscale="log", ylabel="features", ylim=(0, None)
    )
    counts.legend()
    figure.savefig(RESULTS / "paper-features.png", dpi=110)


def planted_ratings(seed):
    """Make up 40,000 ratings of 200 items by 500 users who hold 6 binary features, with noise of deviation 0.4."""
    rng = np.random.default_rng(seed)
    held, loadings = rng.random((500, 6)) < 0.4, rng.normal(0, 0.7, (6, 200))
    user, item = np.divmod(rng.permutation(500 * 200)[:40_000], 200)
    ratings = np.rint(3 + (held @ loadings)[user, item] + rng.normal(0, 0.4, len(user))).clip(1, 5)
    return pl.DataFrame({"user": user, "item": item, "rating": ratings})


def planted():
    for method in ("variational", "gibbs"):
        for settings in ({}, {"max_features": 300}, {"concentration": 0.001}, {"concentration": 30}):
            seeds = range(1 if settings else 3)
            counts = [IPM3F(method=method, **settings).fit(planted_ratings(100 + seed)).n_features_ for seed in seeds]
            show(f"6 planted features, {method} {settings or ''}", found=counts)


def cells_of(linked, pairs):
    """Return the cells of a relations x nodes x nodes array at the pairs that a mask marks."""
    relation, source, target = np.nonzero(np.broadcast_to(pairs, linked.shape))
    values = linked[relation, source, target].astype(int)
    return pl.DataFrame({"source": source, "target": target, "relation": relation, "value": values})


def split(cells, seed):
    held = np.random.default_rng(seed).random(len(cells)) < 0.2
    return cells.filter(~held), cells.filter(held)


def auc(model, train, test, *, directed):
    model.set_params(progress=False).fit(thali.read_links(train, directed=directed))
    return roc_auc_score(test["value"], model.predict(test["source"], test["target"], test["relation"]))


def show_aucs(what, make, splits, *, directed):
    models = [make() for _ in splits]
    ours = [auc(model, *parts, directed=directed) for model, parts in zip(models, splits, strict=True)]
    show(f"AUC, {what}, {type(models[0]).__name__}", ours=summary(ours), features=[each.n_features_ for each in models])


def planted_graph(n_features, seed, n_nodes=150):
    """Nodes hold each feature with chance 0.3. Return 80% of the pairs, and the rest with their true log-odds."""
    rng, (source, target) = np.random.default_rng(seed), np.triu_indices(n_nodes, 1)
    held, across = rng.random((n_nodes, n_features)) < 0.3, np.triu(rng.normal(size=(n_features, n_features)), 1)
    odds = (held @ (across + across.T + 4 * np.eye(n_features)) @ held.T - 3.5)[source, target]
    linked, is_test = rng.logistic(size=len(odds)) < odds, rng.random(len(odds)) < 0.2
    cells = pl.DataFrame({"source": source, "target": target, "relation": 0, "value": linked * 1, "odds": odds})
    return cells.filter(~is_test).drop("odds"), cells.filter(is_test)


def planted_links():
    for n_features in 4, 6, 10:
        graphs = [planted_graph(n_features, seed) for seed in range(3, 6)]
        truths = np.array([roc_auc_score(test["value"], test["odds"]) for _, test in graphs])
        for kind, cap in product((LFRM, MedLFRM), (16, 48)):
            models = [kind(max_features=cap) for _ in graphs]
            aucs = [auc(model, *parts, directed=False) for model, parts in zip(models, graphs, strict=True)]
            found = [model.n_features_ for model in models]
            show(f"{n_features} planted, {kind.__name__}, cap {cap}", found=found, auc_lost=(truths - aucs).round(4))


def table_2():
    linked = np.loadtxt(data_path("nips-coauthors/nips234_adjacency.csv"), delimiter=",")[None]
    pairs = ~np.eye(linked.shape[1], dtype=bool)
    entries = [split(cells_of(linked, pairs), seed) for seed in range(5)]
    show_aucs("NIPS 234, entries split", partial(MedLFRM, symmetric=True), entries, directed=True)
    show_aucs("NIPS 234, entries split", LFRM, entries, directed=False)
    mirrored = []
    for train, test in entries:
        known = np.full(pairs.shape, 0.5)
        known[train["target"], train["source"]] = train["value"]
        mirrored.append(roc_auc_score(test["value"], known[test["source"], test["target"]]))
    show("AUC, NIPS 234, entries split, mirror cell", ours=summary(mirrored))
    for kind in (MedLFRM, LFRM):
        splits = [split(cells_of(linked, np.triu(pairs)), seed) for seed in range(5)]
        show_aucs("NIPS 234, pairs split", kind, splits, directed=False)


def samplers():
    data = "MovieLens 1M"
    for name in ("M3F", "Gibbs M3F", "IPM3F", "Gibbs IPM3F"):
        model = fitted(name, data, 0)
        features = {"features": model.n_features_} if isinstance(model, IPM3F) else {}
        show(f"NMAE, {data}, first partition, {name}", ours=nmae(model.predict_level, data, 0), **features)


def relations():
    terms = pl.read_csv(data_path("kinship/links.csv"))
    linked = np.zeros((26, 104, 104))
    linked[terms["relation"], terms["source"], terms["target"]] = 1
    countries = pl.read_csv(data_path("countries/relations.csv")).drop_nulls()
    for name, cells in (("Kinship", cells_of(linked, ~np.eye(104, dtype=bool))), ("Countries", countries)):
        show_aucs(name, MedLFRM, [split(cells, seed) for seed in range(3)], directed=True)
    show_aucs("Countries", LFRM, [split(countries, seed) for seed in range(3)], directed=True)


def speed():
    train = weak_partition("MovieLens 1M", 0)[0]
    IPM3F(progress=False).fit(train.head(5000))
    show("IPM3F, one weak partition", seconds=clock(lambda: IPM3F(progress=False).fit(train))[1])

    edges = pl.read_csv(data_path("ca-astroph/edges.csv.gz")).filter(pl.col("source") != pl.col("target"))
    rng, size = np.random.default_rng(0), edges.to_numpy().max() + 1
    held = rng.random(len(edges)) < 0.1
    links, hidden = thali.read_links(edges.filter(~held), directed=False), edges.filter(held).to_numpy()
    others = np.sort(rng.integers(size, size=hidden.shape))
    others = others[~np.isin(others @ [size, 1], np.sort(edges.to_numpy()) @ [size, 1]) & (others[:, 0] < others[:, 1])]
    MedLFRM(rounds=2, progress=False).fit(edges.head(500))
    model, seconds = clock(lambda: MedLFRM(progress=False).fit(links))
    scores = model.predict(*np.vstack([hidden, others]).T)
    show("MedLFRM, AstroPh", auc=roc_auc_score(np.arange(len(scores)) < len(hidden), scores), seconds=seconds)


PARTS = (table_1, figures, planted, planted_links, table_2, samplers, relations, speed)
