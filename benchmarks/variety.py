"""The diversity dial beside pyversity, `summarize` beside apricot, and `diversify` beside pyversity."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import thali
from benchmarks.common import RESULTS, clock, data_path, main, run_python, show
from benchmarks.ratings import movielens, ndcg, split

DIAL = (0.1, 0.2, 0.3, 0.35, 0.4, 0.5, 0.6, 0.8, 1.0)
PEER_DIAL = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
LOSS = 5  # per cent of NDCG@10
CLUSTERS = {
    "150 unequal clusters": {},
    "300 equal clusters": {"n_clusters": 300, "width": 64, "spread": 0.7, "skew": 1},
    "30 loose clusters": {"n_clusters": 30, "width": 32, "spread": 1.0},
}


def genres():
    """Return the films' side table, and their genre vectors, of length 1, in rows numbered by id."""
    films = [line.split("::") for line in data_path("movielens-1m/movies.dat").read_text("latin-1").splitlines()]
    table = pl.DataFrame({"item": [int(film[0]) for film in films], "genres": [film[2] for film in films]})
    names = sorted({name for film in films for name in film[2].split("|")})
    vectors = np.zeros((table["item"].max() + 1, len(names)))
    for item, tags in table.iter_rows():
        vectors[item] = np.isin(names, tags.split("|")) / np.sqrt(tags.count("|") + 1)
    return table, vectors


def judged(lists, users, test, genre_vectors):
    """Return the NDCG@10 of the users' lists, and the mean cosine between the genres of two films of a list."""
    sums = genre_vectors[lists].sum(axis=1)
    return ndcg(lambda some: lists[np.searchsorted(users, some)], test), float(((sums**2).sum(axis=1).mean() - 10) / 90)


def reduction_at_loss(curve):
    """Interpolate the fall in similarity at the allowed loss, from (loss, fall) points in the dial's order."""
    return float(np.interp(LOSS, np.maximum.accumulate(curve[:, 0]), curve[:, 1]))


def trade_off():
    """pyversity re-ranks the same best 100, with the same item vectors, by the scores or their logs, as suits it."""
    import pyversity

    train, test = split(movielens(), 0.2)
    table, genre_vectors = genres()
    users, panels = np.unique(train["user"]), {}
    for title, features in {"Genres unseen": None, "Genres given": table}.items():
        model = thali.RatingModel().fit(train, item_features=features)
        best = model.recommend(users, n=100)
        items, scores = (best[column].to_numpy().reshape(-1, 100) for column in ("item", "score"))
        own = np.zeros((len(genre_vectors), model._record.variety.vectors.shape[1]), np.float32)
        own[list(model.items_)] = model._record.variety.vectors
        vectors = own if features is None else genre_vectors.astype(np.float32)
        plain = np.array(judged(items[:, :10], users, test, genre_vectors))
        show(title, ndcg=plain[0], similarity=plain[1])

        def curve(all_lists, plain=plain):
            points = [plain, *(judged(np.array(lists), users, test, genre_vectors) for lists in all_lists)]
            return 100 * (1 - np.array(points) / plain)

        curves = {
            "thali": curve(model.recommend(users, diversity=at)["item"].to_numpy().reshape(-1, 10) for at in DIAL)
        }
        for at, (loss, fall) in zip(DIAL, curves["thali"][1:], strict=True):
            show(f"  diversity={at}", ndcg_lost=loss, less_similar=fall)
        for strategy in ("mmr", "dpp"):
            tries = [
                curve(
                    [
                        row[pyversity.diversify(vectors[row], values, 10, strategy, at).indices]
                        for row, values in zip(items, relevance, strict=True)
                    ]
                    for at in PEER_DIAL
                )
                for relevance in (scores / scores[:, :1], np.log(scores))
            ]
            curves[f"pyversity {strategy.upper()}"] = max(tries, key=reduction_at_loss)
        show(f"  less similar at a loss of {LOSS}%", **{name: reduction_at_loss(c) for name, c in curves.items()})
        panels[title] = curves
    plot(panels)


def plot(panels):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        for name, curve in curves.items():
            axes.plot(*curve.T, marker="o", markersize=3, label=name)
        axes.axvline(LOSS, color="grey", linestyle=":")
        axes.set(title=title, xlabel="NDCG@10 lost (%)", xlim=(-0.5, 15), ylim=(0, 70))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("Fall in genre similarity (%)")
    figure.axes[0].legend(frameon=False)
    figure.savefig(RESULTS / "trade-off.png", dpi=110)


def made_up_vectors(count, n_clusters=150, width=128, spread=0.5, skew=2):
    """Clusters round standard normal centres. Their sizes are equal on average if `skew` is 1."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((n_clusters, width), np.float32)
    vectors = rng.standard_normal((count, width), np.float32)
    for part in np.array_split(vectors, count // 50_000 + 1):
        part *= spread
        part += centres[(n_clusters * rng.random(len(part)) ** skew).astype(int)]
    return vectors


def summarisers():
    from apricot import FacilityLocationSelection

    peer = FacilityLocationSelection(100, metric="euclidean", optimizer="lazy")
    return {"thali": lambda rows: thali.summarize(rows, n=100), "apricot": lambda rows: peer.fit(rows).ranking}


def summary_coverage():
    from scipy.spatial.distance import cdist

    for title, shape in CLUSTERS.items():
        vectors = made_up_vectors(10_000, **shape)
        for name, choose in summarisers().items():
            picks = vectors[choose(vectors)]
            gap, cosine_gap = (cdist(vectors, picks, how).min(axis=1).mean() for how in ("sqeuclidean", "cosine"))
            show(f"{title}: {name}", mean_squared_distance=gap, mean_best_cosine=1 - cosine_gap)


def summary_speed():
    vectors = made_up_vectors(10_000)
    for name, choose in summarisers().items():
        choose(vectors[:200])
        show(f"100 of 10,000: {name}", seconds=clock(lambda choose=choose: choose(vectors), repeats=2)[1])


def summary_memory():
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "vectors.npy"
        np.save(file, made_up_vectors(1_000_000))
        seconds, peak = run_python(
            "-c", "import sys, numpy, thali; thali.summarize(numpy.load(sys.argv[1]), n=100)", file
        )
    show("100 of 1,000,000, a whole process", seconds=seconds, peak_gb=peak)


def search_speed():
    import pyversity

    rng = np.random.default_rng(0)
    for width in (128, 768):
        vectors, scores = rng.standard_normal((1000, width), np.float32), rng.random(1000)
        calls = {"thali": lambda v=vectors, s=scores: thali.diversify(v, s)}
        calls |= {
            how: lambda v=vectors, s=scores, how=how: pyversity.diversify(v, s, 10, how) for how in ("mmr", "dpp")
        }
        show(f"10 of 1,000 x {width}, ms", **{name: 1000 * clock(call, repeats=200)[1] for name, call in calls.items()})


if __name__ == "__main__":
    main(trade_off, summary_coverage, summary_speed, summary_memory, search_speed)
