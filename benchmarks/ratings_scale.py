"""RatingModel through the command, on made-up ratings with long-tailed popularity and planted tastes."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import thali
from benchmarks.common import main, run_python, show

FULL = 25_000_000, 160_000, 60_000  # ratings, users, items
GENRES, DIMENSIONS, PART_USERS = 40, 10, 8_000


def write_made_up(folder, n_ratings, n_users, n_items):
    """Write a Parquet data set, and return further ratings by its first users.

    Each user takes most items from three genres, by popularity, and rates by a dot product of hidden vectors.
    """
    rng = np.random.default_rng(0)
    popularity = 1 / (np.arange(n_items // GENRES) + 2.0)
    vectors = rng.normal(0, 0.3, (GENRES, DIMENSIONS))[np.arange(n_items) % GENRES]
    vectors += rng.normal(0, 0.3, vectors.shape)
    quality = rng.normal(0, 0.4, n_items)
    folder.mkdir()
    for first in range(0, n_users, PART_USERS):
        wanted, spare = n_ratings * PART_USERS // n_users, 0 if first else 50_000
        activity = np.minimum(rng.lognormal(0, 1, PART_USERS), 40)
        user = rng.choice(PART_USERS, 3 * wanted, p=activity / activity.sum())
        genre = rng.integers(0, GENRES, (PART_USERS, 3))[user, rng.integers(0, 3, len(user))]
        genre = np.where(rng.random(len(user)) < 0.6, genre, rng.integers(0, GENRES, len(user)))
        item = rng.choice(len(popularity), len(user), p=popularity / popularity.sum()) * GENRES + genre
        pairs = pl.DataFrame({"user": user, "item": item}).unique(maintain_order=True).head(wanted + spare)
        user, item = pairs["user"].to_numpy(), pairs["item"].to_numpy()
        tastes, generosity = rng.normal(0, 0.4, (PART_USERS, DIMENSIONS)), rng.normal(0, 0.4, PART_USERS)
        score = 3.5 + generosity[user] + quality[item] + np.einsum("ij,ij->i", tastes[user], vectors[item])
        stars = np.rint(score + rng.normal(0, 0.7, len(user))).clip(1, 5).astype(np.int8)
        part = pl.DataFrame({"user": user + first, "item": item, "rating": stars})
        part = part.sample(fraction=1, shuffle=True, seed=0)
        part.slice(spare).write_parquet(folder / f"part-{first:06}.parquet")
        if spare:
            test = part.head(spare)
    return test


def compare(model, data, test):
    """Return the model's RMSE and hit rate, and those of the items' means and of popularity."""
    ratings = pl.scan_parquet(data)
    items = (
        ratings.group_by("item")
        .agg(pl.len(), mean=pl.col("rating").mean())
        .sort("len", "item", descending=True)
        .collect()
    )
    means = test.join(items, on="item", how="left", maintain_order="left")["mean"].fill_null(3.5).to_numpy()
    errors = {"rmse": model.predict(test["user"], test["item"]), "item_means": means}
    figures = {
        name: float(np.sqrt(np.mean((guess - test["rating"].to_numpy()) ** 2))) for name, guess in errors.items()
    }
    liked = test.filter(pl.col("rating") >= 4)
    users = liked.select("user").unique().sort("user")
    seen = ratings.filter(pl.col("user") < PART_USERS).collect()
    popular = users.join(items.head(500), how="cross").join(seen, on=["user", "item"], how="anti")
    popular = popular.sort("len", "item", descending=True).group_by("user").head(10)
    for name, lists in (("recall", model.recommend(users["user"])), ("popularity", popular)):
        figures[name] = len(liked.join(lists, on=["user", "item"])) / len(liked)
    return figures


def fit(data, *options):
    path = data.with_suffix(".thali")
    seconds, gigabytes = run_python("-m", "thali", "fit", "ratings", data, "-o", path, *options)
    return path, seconds, gigabytes


def one_machine():
    times = []
    with tempfile.TemporaryDirectory() as folder:
        for share in (10, 1):
            sizes, data = [size // share for size in FULL], Path(folder) / f"ratings-{share}"
            test = write_made_up(data, *sizes)
            path, seconds, gigabytes = fit(data)
            times.append(seconds)
            show(f"fit, {sizes[0]:,} ratings", seconds=seconds, gigabytes=gigabytes, file_mb=path.stat().st_size / 1e6)
            model = thali.load(path)
            show("  held out", **compare(model, data, test), dimensions=model.n_dimensions_)
        show("ten times the ratings, users and items", times_as_long=times[1] / times[0])
        lists = Path(folder) / "lists.parquet"
        seconds, gigabytes = run_python("-m", "thali", "recommend", path, "--all", "-o", lists)
        rows = pl.scan_parquet(lists).select(pl.len()).collect().item()
        show("top ten for all users", seconds=seconds, gigabytes=gigabytes, rows=rows)


def cluster():
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder) / "ratings"
        test = write_made_up(data, *(size // 20 for size in FULL))
        for name, options in (("one machine", ()), ("local Ray cluster", ("--cluster", "local"))):
            path, seconds, _ = fit(data, *options)
            model = thali.load(path)
            figures = compare(model, data, test)
            show(name, seconds=seconds, rmse=figures["rmse"], recall=figures["recall"])
        for name, value in model.info().iter_rows():
            if name.startswith(("round", "shards")):
                show(f"  {name}: {value}")


if __name__ == "__main__":
    main(one_machine, cluster)
