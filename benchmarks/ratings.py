"""RatingModel on MovieLens and on small sets, beside myFM, cmfrec, implicit and EASE."""

import re
import tempfile
from collections import Counter, defaultdict
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import scipy.linalg
import scipy.sparse
from threadpoolctl import threadpool_limits

import thali
from benchmarks.common import clock, data_path, main, run_python, show
from benchmarks.paper_features import nmae, weak_partition
from thali.data.samples import made_up_ratings
from thali.evaluation.metrics import reliability
from thali.numerics.threads import usable_cores

LIKED = 4
SHAPE = 6041, 3953
SERIES = (
    *(
        r"^Alien(s| 3|:| \()",
        "^Godfather",
        "^Star Trek",
        "^Batman",
        "^Die Hard",
        "^Terminator",
        "^Jaws",
        "^Scream[ 2]+\\(",
    ),
    *("^Star Wars|^Empire Strikes|^Return of the Jedi", "^Three Colors", "^Wrong Trousers|^Close Shave|^Grand Day"),
    *("^Raiders of|^Indiana Jones", "Jurassic Park", "^Home Alone", "^Ace Ventura", "^Jean de Florette|^Manon of"),
)
DISCOUNTS = 1 / np.log2(np.arange(2, 12))


@cache
def movielens(size="1m"):
    if size == "1m":
        return pl.read_csv(data_path("movielens-1m/ratings.csv.gz"))
    columns = ["user", "item", "rating", "time"]
    frame = pl.read_csv(data_path("movielens-100k/u.data.gz"), separator="\t", has_header=False, new_columns=columns)
    return frame.drop("time")


def split(frame, share, seed=0):
    order = np.random.default_rng(seed).permutation(len(frame))
    return frame[order[int(len(frame) * share) :]], frame[order[: int(len(frame) * share)]]


def matrix(frame, values=None):
    """Return users x items, numbered by their ids, in a shape that holds either data set."""
    values = np.ones(len(frame)) if values is None else values.to_numpy()
    cells = frame["user"].to_numpy(), frame["item"].to_numpy()
    return scipy.sparse.csr_matrix((values.astype(np.float32), cells), shape=SHAPE)


def rmse(predicted, test):
    return float(np.sqrt(np.mean((predicted - test["rating"].to_numpy()) ** 2)))


def model_rmse(model, test):
    return rmse(model.predict(test["user"], test["item"]), test)


@cache
def compiled():
    for likelihood in ("probit", "max-margin"):
        model = thali.RatingModel(effort="quick", likelihood=likelihood).fit(made_up_ratings())
        model.recommend(model.users_)


def myfm_predictions(train, test):
    """Implicit features on both sides, rank 32, 100 sweeps. Also return the fit's seconds.

    The likelihood is the ordered probit or, past ten levels, the normal on standardised ratings.
    """
    import myfm

    user, item = (np.unique(pl.concat([train[side], test[side]]), return_inverse=True)[1] for side in ("user", "item"))
    seen, unseen, shape = slice(len(train)), slice(len(train), None), (user.max() + 1, item.max() + 1)
    rated = scipy.sparse.csr_matrix((np.ones(len(train)), (user[seen], item[seen])), shape)
    tables = []
    for rows in (rated, rated.T.tocsr()):
        implicit = scipy.sparse.diags(np.maximum(rows.getnnz(axis=1), 1) ** -0.5) @ rows
        tables.append(scipy.sparse.hstack([scipy.sparse.eye(rows.shape[0]), implicit]).tocsr())

    def relations(part):
        return [myfm.RelationBlock(side[part], table) for side, table in zip((user, item), tables, strict=True)]

    options = {"X_rel": relations(seen), "n_iter": 100, "n_kept_samples": 95, "group_shapes": [*shape, *shape[::-1]]}
    ratings = train["rating"].to_numpy()
    values, levels = np.unique(ratings, return_inverse=True)
    if len(values) <= 10:
        model, seconds = clock(lambda: myfm.MyFMOrderedProbit(rank=32).fit(None, levels, **options))
        return model.predict_proba(None, relations(unseen)) @ values, seconds
    mean, scale = ratings.mean(), ratings.std()
    model, seconds = clock(lambda: myfm.MyFMRegressor(rank=32).fit(None, (ratings - mean) / scale, **options))
    return (mean + scale * model.predict(None, relations(unseen))).clip(values[0], values[-1]), seconds


def accuracy():
    compiled()
    for size in ("100k", "1m"):
        train, test = split(movielens(size), 0.1)
        model, seconds = clock(lambda: thali.RatingModel().fit(train))  # noqa: B023
        liking = model.predict_proba(test["user"], test["item"])[:, LIKED - 1 :].sum(axis=1)
        promised, happened, _ = reliability(liking, test["rating"].to_numpy() >= LIKED)
        calibration = float(np.abs(promised - happened).mean())
        figures = {"rmse": model_rmse(model, test), "seconds": seconds, "calibration": calibration}
        show(f"{size}: RatingModel", **figures, dimensions=model.n_dimensions_)
        predicted, peer_seconds = myfm_predictions(train, test)
        show(f"{size}: myFM", rmse=rmse(predicted, test), seconds=peer_seconds, times_slower=peer_seconds / seconds)


def thinned(train, per_user):
    """Keep each user's first few ratings of a shuffled frame."""
    return train.filter(pl.int_range(pl.len()).over("user") < per_user)


def small_sets():
    for name in ("douban", "yahoo-music"):
        ratings = pl.read_parquet(data_path(f"sparse-ratings/{name}.parquet"))
        yield name, *(ratings.filter(split=part).drop("split") for part in ("train", "test"))
    train, test = split(movielens("100k"), 0.1)
    yield "100K, ten ratings a user", thinned(train, 10), test
    train, test = split(movielens(), 0.01)
    yield "1M, 10,000 ratings", train[:10_000], test


def small():
    for name, train, test in small_sets():
        ours = model_rmse(thali.RatingModel().fit(train), test)
        show(name, rmse=ours, myfm=rmse(myfm_predictions(train, test)[0], test))


def bot():
    train, test = split(movielens("100k"), 0.2)
    spam = pl.DataFrame({"user": 0, "item": 10_000 + np.arange(20_000), "rating": 5}).cast(train.schema)
    clean, spoiled = (model_rmse(thali.RatingModel().fit(data), test) for data in (train, pl.concat([train, spam])))
    show("a bot that gives 5 to 20,000 items of its own", without=clean, with_it=spoiled, change=spoiled / clean - 1)


def settings():
    compiled()
    train, test = split(movielens(), 0.1)
    for choice in ({"effort": "quick"}, {}, {"effort": "thorough"}, {"likelihood": "max-margin"}):
        model, seconds = clock(lambda: thali.RatingModel(**choice).fit(train))  # noqa: B023
        show(f"RatingModel {choice or ''}", rmse=model_rmse(model, test), seconds=seconds)


def speed():
    import cmfrec
    import implicit

    compiled()
    train, test = split(movielens(), 0.1)
    model, seconds = clock(lambda: thali.RatingModel(effort="quick").fit(train), 3)
    show("RatingModel, quick", rmse=model_rmse(model, test), seconds=seconds)
    stars = matrix(train, train["rating"])
    options = {"k": 50, "add_implicit_features": True, "lambda_": 0.08, "scale_lam": True, "use_float": True}
    for finish in (True, False):  # its default ends with one exact pass
        peer = cmfrec.CMF(**options, use_cg=True, finalize_chol=finish, nthreads=usable_cores(), verbose=False)
        with threadpool_limits(1, "blas"):
            _, seconds = clock(lambda: peer.fit(stars.tocoo()), 2)  # noqa: B023
        predicted = peer.predict(test["user"].to_numpy(), test["item"].to_numpy()).clip(1, 5)
        show(f"cmfrec, finalize_chol={finish}", rmse=rmse(predicted, test), seconds=seconds)

    model = thali.RatingModel().fit(train)
    show("top ten for all users: RatingModel", seconds=clock(lambda: model.recommend(model.users_), 5)[1])
    with threadpool_limits(1, "blas"):
        peer = implicit.als.AlternatingLeastSquares(64, iterations=3, random_state=0)
        peer.fit(stars, show_progress=False)
    users, times = np.array(model.users_), []
    for threads in (1, usable_cores()):
        with threadpool_limits(threads, "blas"):
            times.append(clock(lambda: peer.recommend(users, stars[users]), 5)[1])
    show("top ten for all users: implicit", seconds=min(times))
    ratings = dict(train.filter(user=1).select("item", "rating").iter_rows())
    show(f"recommend_for, {len(ratings)} ratings", milliseconds=1e3 * clock(lambda: model.recommend_for(ratings), 9)[1])
    with tempfile.TemporaryDirectory() as folder:
        arguments = "fit", "ratings", data_path("movielens-1m/ratings.csv.gz"), "-o", Path(folder) / "model.thali"
        seconds, gigabytes = run_python("-m", "thali", *arguments)
    show("thali fit ratings, the whole command", seconds=seconds, gigabytes=gigabytes)


def weak():
    errors = []
    for seed in range(3):
        model = thali.RatingModel().fit(weak_partition("MovieLens 1M", seed)[0])
        errors.append(nmae(model.predict_level, "MovieLens 1M", seed))
    show("weak generalisation, three partitions", nmae=float(np.mean(errors)), least=min(errors), most=max(errors))


def ndcg(top_ten, test):
    """Score `top_ten(users)`, an array of item ids, over the users who like something in `test`."""
    relevant = matrix(test.filter(pl.col("rating") >= LIKED))
    users = np.flatnonzero(relevant.getnnz(axis=1))
    hits = np.take_along_axis(relevant[users].toarray(), top_ten(users), axis=1)
    return float(np.mean(hits @ DISCOUNTS / np.cumsum(DISCOUNTS)[np.minimum(relevant.getnnz(axis=1)[users], 10) - 1]))


def unseen_top_ten(scores, train):
    return lambda users: np.argsort(np.where(matrix(train)[users].toarray(), np.inf, -scores[users]), axis=1)[:, :10]


def top_ten_of(model):
    return lambda users: model.recommend(users)["item"].to_numpy().reshape(-1, 10)


def thin():
    whole, test = split(movielens(), 0.2)
    halves = pl.col("rating") - 0.5 * (pl.int_range(pl.len()) % 3 == 0)  # made up: a third are half a star lower
    cases = [(f"{count} ratings a user", thinned(whole, count), test) for count in (1, 2, 5, 10)]
    cases.append(("2, in half stars", *(part.with_columns(rating=halves) for part in (thinned(whole, 2), test))))
    for name, train, held in cases:
        likes = np.bincount(train["item"], train["rating"] >= LIKED, SHAPE[1])
        plain = ndcg(unseen_top_ten(np.broadcast_to(likes, SHAPE), train), held)
        ours = ndcg(top_ten_of(thali.RatingModel().fit(train)), held)
        show(name, ndcg=ours, most_liked=plain, ratio=ours / plain)


@cache
def list_model():
    return thali.RatingModel().fit(split(movielens(), 0.2)[0])


def dislikes():
    model, test = list_model(), split(movielens(), 0.2)[1]
    found = model.recommend(model.users_).join(test.filter(pl.col("rating") <= 2), on=["user", "item"])
    show("RatingModel", ndcg=ndcg(top_ten_of(model), test), held_out_dislikes=len(found))


def series():
    """One of a series' two most rated films is disliked, beside 1 to 6 likes of a real user. No titles are used."""
    ratings, rng = movielens("100k"), np.random.default_rng(1)
    model, lines = thali.RatingModel().fit(ratings), data_path("movielens-100k/u.item").read_text("latin-1")
    titles = {int(line.split("|")[0]): line.split("|")[1] for line in lines.splitlines()}
    counts = dict(ratings["item"].value_counts().rows())
    fans = ratings.filter(rating=5).group_by("user").agg("item").filter(pl.col("item").list.len() >= 6).sort("user")
    likes = [rng.choice(fans["item"][int(at)], 1 + at % 6, replace=False) for at in rng.permutation(len(fans))[:40]]
    tally = Counter()
    for pattern in SERIES:
        films = sorted((item for item, title in titles.items() if re.search(pattern, title)), key=counts.get)
        for disliked, liked in product(films[-2:], likes):
            if not set(liked) & set(films):
                fives = dict.fromkeys(liked.tolist(), 5)
                lists = model.recommend_for(fives, exclude=[disliked]), model.recommend_for(fives | {disliked: 2})
                before, after = ({item: at for at, item in enumerate(each["item"]) if item in films} for each in lists)
                risen = any(at < before.get(item, 10) for item, at in after.items())
                tally.update(lists=1, before=bool(before), after=bool(after), brought_in_or_raised=risen)
    show(f"top tens that hold a film of one of {len(SERIES)} series, around a dislike", **tally)


def strangers():
    """Each fifth of the users in turn is known by age and sex alone. The figure is the share of ten that they liked."""
    lines = data_path("movielens-1m/users.dat").read_text().splitlines()
    people = pl.DataFrame([line.split("::")[:3] for line in lines], ["user", "sex", "age"], orient="row")
    people = people.cast({"user": pl.Int64, "age": pl.Int64})
    groups = np.append(0, people.select(pl.struct("sex", "age").rank("dense")).to_series())
    liked, hits = matrix(movielens().filter(pl.col("rating") >= LIKED)).toarray(), defaultdict(list)
    for fold in range(5):
        is_new = np.arange(SHAPE[0]) % 5 == fold
        new = np.flatnonzero(is_new & (groups > 0))
        model = thali.RatingModel(effort="quick").fit(
            movielens().filter(pl.col("user") % 5 != fold), user_features=people
        )
        by_group, overall = np.eye(groups.max() + 1)[groups[~is_new]].T @ liked[~is_new], liked[~is_new].mean(axis=0)
        tops = {"RatingModel": top_ten_of(model)(new), "most liked": np.argsort(-overall)[None, :10]}
        tops |= {
            f"group-by, smoothed by {k}": np.argsort(-by_group - k * overall)[groups[new], :10] for k in (0, 50, 200)
        }
        for name, top in tops.items():
            hits[name].append(np.take_along_axis(liked[new], top, axis=1).mean())
    for name, shares in hits.items():
        show(name, precision=float(np.mean(shares)))


def vectors():
    model = list_model()
    table = model.item_vectors()
    items, rows = table["item"].to_numpy(), table["vector"].to_numpy()
    nearest = items[np.argsort(-rows @ rows.T)[:, 1:11]]
    shared = [np.isin(row, model.similar(item)["item"]).mean() for item, row in zip(items, nearest, strict=True)]
    show("item_vectors: share of similar's top ten", overlap=float(np.mean(shared)))


def ease_scores(train, ridge):
    liked = matrix(train.filter(pl.col("rating") >= LIKED))
    gram = (liked.T @ liked).toarray()
    gram[np.diag_indices_from(gram)] += ridge
    inverse = scipy.linalg.inv(gram, assume_a="pos")
    return liked @ (np.eye(len(gram), dtype=np.float32) - inverse / inverse.diagonal())


def als_scores(train, setting):
    import implicit

    factors, ridge, confidence = setting
    with threadpool_limits(1, "blas"):
        peer = implicit.als.AlternatingLeastSquares(factors, ridge, confidence, random_state=0)
        peer.fit(matrix(train.filter(pl.col("rating") >= LIKED)), show_progress=False)
    return peer.user_factors @ peer.item_factors.T


def lists():
    train, test = split(movielens(), 0.2)
    model = list_model()
    model_lists = top_ten_of(model)
    ours = ndcg(model_lists, test)
    show("RatingModel", ndcg=ours)
    inner, validation = split(train, 0.2, seed=1)
    als_settings = [
        (factors, ridge, confidence) for factors in (32, 64) for ridge, confidence in ((10, 1), (30, 2), (60, 3))
    ]
    for name, scorer, grid in (
        ("EASE", ease_scores, (125, 250, 500, 1000)),
        ("implicit's ALS", als_scores, als_settings),
    ):
        trials = {setting: ndcg(unseen_top_ten(scorer(inner, setting), inner), validation) for setting in grid}
        best = max(trials, key=trials.get)
        theirs = ndcg(unseen_top_ten(scorer(train, best), train), test)
        show(f"{name} on liked items, {best}", ndcg=theirs, ours_over_it=ours / theirs)

    outside = pl.col("user") % 10 == 0
    without = thali.RatingModel().fit(train.filter(~outside))
    histories = train.filter(outside).partition_by("user", as_dict=True)

    def newcomer_lists(users):
        asked = (dict(histories[user,].select("item", "rating").iter_rows()) for user in users)
        return np.array([without.recommend_for(ratings)["item"] for ratings in asked])

    inside, folded = ndcg(model_lists, test.filter(outside)), ndcg(newcomer_lists, test.filter(outside))
    show("recommend_for, a tenth of the users", ndcg=folded, inside_the_fit=inside, ratio=folded / inside)
    updated, theirs = without.updated(train.filter(outside)), test.filter(outside)
    show("updated with those users", rmse=model_rmse(updated, theirs), inside_the_fit=model_rmse(model, theirs))


def unrated():
    lines = data_path("movielens-1m/movies.dat").read_text("latin-1").splitlines()
    rows = [
        (int(item), int(re.findall(r"\((\d{4})\)", title)[-1]), genres)
        for item, title, genres in (line.split("::") for line in lines)
    ]
    films = pl.DataFrame(rows, schema=["item", "year", "genres"], orient="row")
    rng = np.random.default_rng(0)
    withheld = pl.col("item").is_in(rng.choice(films["item"], len(films) // 10, replace=False).tolist())
    train, test = movielens().filter(~withheld), movielens().filter(withheld)
    shuffled = films.with_columns(item=rng.permutation(films["item"]))
    for name, table in (("none", None), ("genres and year", films), ("shuffled", shuffled)):
        model = thali.RatingModel().fit(train, item_features=table)
        show(f"a tenth of the films unrated; features: {name}", rmse=model_rmse(model, test))


if __name__ == "__main__":
    main(accuracy, settings, speed, weak, small, bot, lists, dislikes, series, strangers, vectors, thin, unrated)
