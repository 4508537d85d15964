"""The experiments of Tschiatschek, Djolonga and Krause (AISTATS 2016), as far as the data allows."""

import time

import numpy as np
import polars as pl

from benchmarks.baskets import REGISTRIES, as_baskets, load
from benchmarks.common import RESULTS, show
from benchmarks.sets import llri
from thali.baskets import DPP, FLID, Modular
from thali.media.collection import learn_summaries
from thali.numerics.rows import Rows
from thali.numerics.threads import blocks

FOLDS = 10


def groups():
    """Figure 1: four groups of two substitutes."""
    from matplotlib.figure import Figure

    rng = np.random.default_rng(0)
    chances = np.exp(-np.arange(4))
    sizes = rng.choice(4, 500, p=chances / chances.sum()) + 1
    sets = [(2 * rng.permutation(4)[:size] + rng.integers(1, 3, size)).tolist() for size in sizes]
    model = FLID(n_dimensions=4, noise_ratio=2).fit(sets)
    weights = model.weights_[np.argsort(model.items_)]
    units = weights / np.linalg.norm(weights, axis=1, keepdims=True)
    cosines, same = units @ units.T, np.arange(8)[:, None] // 2 == np.arange(8) // 2
    show("cosine of two items' weights", least_within=cosines[same].min(), most_across=cosines[~same].max())

    figure = Figure(figsize=(4.6, 2.3), layout="constrained")
    axes = figure.subplots()
    by_dimension = weights.T[np.argsort(weights.argmax(axis=0))]
    figure.colorbar(axes.imshow(by_dimension, cmap="Blues", extent=(0.5, 8.5, 4.5, 0.5)), label="weight", shrink=0.8)
    axes.set(xlabel="item", ylabel="dimension", xticks=range(1, 9), yticks=range(1, 5))
    figure.savefig(RESULTS / "flid-groups.png", dpi=110)


def hidden_in_turn(baskets):
    """Return each basket of two or more items less each of its items, and that item."""
    baskets = baskets.take(np.flatnonzero(baskets.sizes > 1))
    contexts = baskets.take(baskets.owners())
    return contexts.where(contexts.indices != baskets.indices[contexts.owners()]), baskets.indices


def ranks_of(score, contexts, hidden):
    ranks = []
    for part in blocks(len(hidden), 500):
        some = contexts.take(np.arange(part.start, part.stop))
        scores = score(some)
        scores[some.owners(), some.indices] = -np.inf
        own = scores[np.arange(len(some)), hidden[part]][:, None]
        ranks.append((scores > own).sum(axis=1) + ((scores == own).sum(axis=1) + 1) / 2)
    return np.concatenate(ranks)


def conditional_marginals(dpp):
    """The paper lets a DPP propose by these. They are the Schur complement's diagonal in the marginal kernel."""
    identity = np.eye(len(dpp.matrix))
    kernel = identity - np.linalg.inv(dpp.matrix + identity)
    return type(dpp)(kernel).gains


def completion(model, test):
    contexts, hidden = hidden_in_turn(test)
    distribution = model._record.distribution
    ranks = ranks_of(distribution.gains, contexts, hidden)
    proposed = ranks_of(conditional_marginals(distribution), contexts, hidden) if isinstance(model, DPP) else ranks
    return {"accuracy": 100 * float(np.mean(proposed == 1)), "mrr": 100 * float(np.mean(1 / ranks))}


def one_fold(name, fold):
    """Yield each model's results. Times are processor seconds on one thread."""
    *parts, n_items = load(name)
    sets = Rows.stacked(parts)
    held_out = np.random.default_rng(0).permutation(len(sets)) % FOLDS == fold
    train, test = (as_baskets(sets.take(np.flatnonzero(rows)), n_items) for rows in (~held_out, held_out))
    base = Modular().fit(train).log_prob(test)
    models = {
        "modular": Modular(),
        "DPP, EM": DPP(method="em"),
        "DPP, fixed point": DPP(),
        "FLID": FLID(n_dimensions=3),
    }
    for label, model in models.items():
        start = time.process_time()
        model.set_params(n_jobs=1).fit(train)
        row = {"seconds": time.process_time() - start, "llri": llri(model.log_prob(test), base)}
        completer = FLID(n_dimensions=10, n_jobs=1).fit(train) if label == "FLID" else model
        yield {"category": name, "model": label, **row, **completion(completer, test.sets)}


def registries():
    """Figure 2. The means, the table and the plot are brought up to date after each fold."""
    results = []
    for fold in range(FOLDS):
        results += [row for name in REGISTRIES for row in one_fold(name, fold)]
        table = pl.DataFrame(results)
        table.write_csv(RESULTS / "flid-registries.csv")
        plot_registries(table)
        for row in table.drop("category").group_by("model", maintain_order=True).mean().iter_rows(named=True):
            show(f"{fold + 1} of {FOLDS} folds, {row.pop('model')}", **row)


def plot_registries(table):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 6), layout="constrained")
    titles = {"llri": "LLRI (%)", "seconds": "Seconds a fit", "accuracy": "Accuracy (%)", "mrr": "MRR"}
    for axes, (metric, title) in zip(figure.subplots(1, 4, sharey=True), titles.items(), strict=True):
        for place, ((label,), rows) in enumerate(table.group_by("model", maintain_order=True)):
            folds = rows[metric].to_numpy().reshape(-1, len(REGISTRIES)).T
            heights = np.arange(len(REGISTRIES)) + 0.2 * place - 0.3
            axes.barh(heights, folds.mean(axis=1), 0.2, xerr=folds.std(axis=1), ecolor="grey", label=label)
        axes.set(title=title, yticks=range(len(REGISTRIES)), yticklabels=REGISTRIES, ylim=(len(REGISTRIES) - 0.4, -0.6))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(RESULTS / "flid-registries.png", dpi=90)


def large_scale():
    """Section 5.4's settings, on as many of Belgian retail's baskets as the paper trains on."""
    train, test, n_items = load("Belgian retail")
    train = as_baskets(train.take(np.arange(32_468 * 9 // 10)), n_items)
    modular = completion(Modular().fit(train), test)
    start = time.process_time()
    model = FLID(n_dimensions=40, noise_ratio=50, epochs=50, optimizer="sgd", n_jobs=1).fit(train)
    seconds, flid = time.process_time() - start, completion(model, test)
    show("modular", items=n_items, **modular)
    show("FLID", seconds=seconds, **flid, **{f"{key}_gain": 100 * (flid[key] / modular[key] - 1) for key in flid})


def summaries(n_scenes=10, per_scene=10):
    """Section 5.5 on made-up summaries: each of 250 people picks one picture of each of ten scenes, by its appeal."""
    rng = np.random.default_rng(0)
    appeal = rng.normal(size=(n_scenes, per_scene))
    picks = (appeal + rng.gumbel(size=(250, n_scenes, per_scene))).argmax(axis=2) + per_scene * np.arange(n_scenes)
    train, test = picks[:225].tolist(), rng.permuted(picks[225:], axis=1)
    for label, model in (
        ("modular", Modular().fit(train)),
        ("FLID", learn_summaries(train, random_state=0, progress=False)),
    ):
        scenes, overlaps = [], []
        for seed, summary in enumerate(test):
            for drawn in model.sample(20, size=n_scenes, given=summary[:5], stepwise=True, random_state=seed):
                scenes.append(len({picture // per_scene for picture in drawn}))
                overlaps.append(np.isin(summary[5:], drawn).any())
        show(label, scenes_covered=np.mean(scenes), share_with_a_removed_picture=np.mean(overlaps))


PARTS = (groups, registries, large_scale, summaries)
