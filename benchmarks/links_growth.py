"""Graphs that grow: the next links of dated graphs, newcomers and updates."""

from itertools import islice

import numpy as np
import polars as pl

import thali
from benchmarks.common import clock, data_path, main, show
from thali.evaluation.links import LinkEvaluation
from thali.evaluation.splits import SplitPlan
from thali.links import LinkModel

DATED = {"CollegeMsg": "collegemsg", "Bitcoin Alpha": "bitcoin-alpha", "MathOverflow": "mathoverflow"}


def rows(name):
    if name == "GrQc":
        return thali.read_links(data_path("ca-grqc/ca-GrQc.txt")).to_frame()
    log = pl.read_parquet(data_path(f"timed-links/{DATED[name]}.parquet"), columns=["source", "target", "time"])
    return log.filter(pl.col("source") != pl.col("target"))


def read(frame):
    return thali.read_links(frame, directed=False, bipartite=False)


def fit(frame, seed=0):
    return LinkModel(random_state=seed).fit(read(frame))


def mrr(model, train, test):
    return LinkEvaluation.of(None, train, test, 10, np.random.default_rng(0)).measure(model)["mrr@10"]


def latest_tenth(links):
    return next(LinkEvaluation.parts(links, SplitPlan("time", test_size=0.1), np.random.default_rng(0)))


def forward():
    ratios = []
    for name in DATED:
        train, test = latest_tenth(read(log := rows(name)))
        past = log.filter(pl.col("time") < test.time.min())
        model = fit(past)
        ours, undated = mrr(model, train, test), mrr(fit(past.drop("time")), train, test).value
        ratios.append(ours.value / undated)
        share = dict(model.info().rows())["share of time in the scores"]
        show(f"{name}: MRR@10", dated=ours.value, error=ours[1], undated=undated, ratio=ratios[-1], share=share)
        for label, scores in islice(LinkEvaluation.of(None, train, test, 10, np.random.default_rng(0)).baselines(), 4):
            show(f"  {label}", mrr=scores["mrr@10"].value)
    show("Geometric mean", ratio=float(np.exp(np.log(ratios).mean())))


def newcomers():
    """Withhold a tenth of the nodes. Each shows three quarters of its links to the others; the rest are to be found."""
    for name in "GrQc", "CollegeMsg", "Bitcoin Alpha":
        edges, rng = read(rows(name)).to_frame()[:, :2], np.random.default_rng(0)
        nodes = np.unique(edges.to_numpy())
        new = rng.choice(nodes, len(nodes) // 10, replace=False).tolist()
        both = pl.concat([edges, edges.select(source="target", target="source")])
        rest = edges.filter(~pl.col("source").is_in(new), ~pl.col("target").is_in(new))
        outside = fit(rest)
        theirs = both.filter(pl.col("source").is_in(new), pl.col("target").is_in(outside.nodes_))
        shown = theirs.filter(is_shown := rng.random(len(theirs)) < 0.75)
        inside, ranks = fit(pl.concat([rest, shown])), []
        for (node,), hidden in theirs.filter(~is_shown).group_by("source", maintain_order=True):
            if len(neighbours := shown.filter(source=node)["target"]):
                lists = outside.suggest_for(neighbours), inside.suggest(node, candidates=outside.nodes_)
                ranks.append([max(np.isin(each["target"], hidden["target"]) / np.arange(1, 11)) for each in lists])
        ours, theirs = np.mean(ranks, axis=0)
        show(f"{name}, {len(ranks)} newcomers: MRR@10", suggest_for=ours, inside=theirs, ratio=ours / theirs)


def before_and_after(name):
    """Return older rows, 5% more links, and the evaluation's data: all those links, and the held-out tenth."""
    if name in DATED:
        train, test = latest_tenth(read(log := rows(name)))
        known, moment = log.filter(pl.col("time") < test.time.min()), train.time.quantile(1 / 1.05, "nearest")
        return known.filter(pl.col("time") < moment), known.filter(pl.col("time") >= moment), train, test
    edges = rows(name).sample(fraction=1, shuffle=True, seed=0)
    known, count = edges[len(edges) // 10 :], int(0.9 * len(edges) / 1.05)
    return known[:count], known[count:], read(known), read(edges[: len(edges) // 10])


def updates(seeds=4):
    """Two fits' MRRs can differ by more than an update changes them, so each is a mean over seeds."""
    for name in "GrQc", "CollegeMsg", "Bitcoin Alpha":
        old, new, train, test = before_and_after(name)
        pairs = [(fit(old, seed).updated(new), fit(pl.concat([old, new]), seed)) for seed in range(seeds)]
        ours, refit = np.array([[mrr(model, train, test).value for model in pair] for pair in pairs]).T
        spread = (ours / refit).std(ddof=1)
        show(
            f"{name}: MRR@10", updated=ours.mean(), refit=refit.mean(), ratio=ours.mean() / refit.mean(), spread=spread
        )


def speed():
    fit(rows("Bitcoin Alpha")[:3000]).updated([(1, 2)]).suggest_for([1, 2])  # compiles the kernels
    for name in "GrQc", "MathOverflow":
        old, new, *_ = before_and_after(name)
        model, fitting = clock(lambda: fit(old))  # noqa: B023
        updating = clock(lambda: model.updated(new), 3)[1]  # noqa: B023
        asking = clock(lambda: model.suggest_for(model.nodes_[100:103]), 20)[1]  # noqa: B023
        show(name, fit=fitting, updated=updating, share=updating / fitting, suggest_for_ms=1000 * asking)


if __name__ == "__main__":
    main(forward, newcomers, updates, speed)
