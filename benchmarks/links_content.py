"""What titles and other columns add to a graph's lists, for nodes with links and for nodes with none."""

import numpy as np
import polars as pl

import thali
from benchmarks.common import data_path, main, show

SPLITS = (10, 11, 12)


def reviews(name, one_user_in):
    events, items = (pl.read_parquet(data_path(f"{name}/{part}.parquet")) for part in ("events", "items"))
    events = events.filter(pl.col("user").rank("dense") % one_user_in == 0)
    links = events.select(source=pl.format("user {}", "user"), target="item").unique(maintain_order=True)
    return links, items.filter(pl.col("item").is_in(links["target"].implode()))


def reciprocal_ranks(lists, wanted):
    nodes = lists.select("source").unique(maintain_order=True)
    best = lists.join(wanted, on=["source", "target"]).group_by("source").agg(pl.col("rank").min())
    return nodes.join(best, "source", "left", maintain_order="left").select(1 / pl.col("rank")).fill_null(0)[:, 0]


def by_tf_idf(items, profiles, nodes, candidates):
    """List candidates by their cosine with the sum of a node's `profiles`, over the words of every text column."""
    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts = items.drop("item").select(pl.concat_str(pl.selectors.string(), separator=" ", ignore_nulls=True))[:, 0]
    vectors, place = TfidfVectorizer().fit_transform(texts), {item: at for at, item in enumerate(items["item"])}
    row = {node: at for at, node in enumerate(nodes)}
    pairs = [(row[node], place[item]) for node, item in profiles.rows() if node in row and item in place]
    held = sparse.csr_array((np.ones(len(pairs)), tuple(np.array(pairs).T)), (len(nodes), len(items)))
    scores = (held @ vectors @ vectors[[place[item] for item in candidates]].T).toarray()
    best = np.argsort(-scores, axis=1, kind="stable")[:, :10].ravel()
    ranks = np.tile(np.arange(1, 11), len(nodes))
    return pl.DataFrame(
        {"source": nodes.gather(np.arange(len(nodes)).repeat(10)), "rank": ranks, "target": candidates[best]}
    )


def noise_for(items, rng):
    numbers = {f"number {at}": rng.random(len(items)) for at in range(4)}
    codes = {f"code {at}": [f"c{code}" for code in rng.integers(5**at, size=len(items))] for at in range(1, 7)}
    return pl.DataFrame({"item": items["item"], **numbers, **codes})


def asking(wanted, known, seed):
    return wanted["source"].filter(wanted["source"].is_in(known)).unique().sort().shuffle(seed)[:4000]


def report(name, found):
    for label, parts in found.items():
        ranks = pl.concat(parts)
        show(f"{name}, {label}: MRR@10", mrr=ranks.mean(), error=ranks.std() / len(ranks) ** 0.5)


def bipartite():
    """A tenth of the games loses all its links, and then a tenth of the other links is hidden."""
    for name, one_user_in in ("amazon-games", 5), ("steam-reviews", 1):
        (links, items), found = reviews(name, one_user_in), {}
        for seed in SPLITS:
            cold, links = (
                items["item"].shuffle(seed)[: len(items) // 10],
                links.sample(fraction=1, shuffle=True, seed=seed),
            )
            of_cold, warm = links.filter(is_cold := pl.col("target").is_in(cold.implode())), links.filter(~is_cold)
            hidden, shown = warm[: len(warm) // 10], warm[len(warm) // 10 :]
            train = thali.read_links(shown, bipartite=True)
            tables = {"links alone": None, "noise": noise_for(items, np.random.default_rng(seed)), "table": items}
            for label, table in tables.items():
                model = thali.LinkModel().fit(train, target_features=table)
                lists = model.suggest(asking(hidden, model.nodes_, seed))
                found.setdefault(label, []).append(reciprocal_ranks(lists, hidden))
            nodes = asking(of_cold, model.nodes_, seed)
            baselines = {"table": model.suggest(nodes, candidates=cold), "TF-IDF": by_tf_idf(items, shown, nodes, cold)}
            for label, lists in baselines.items():
                found.setdefault(f"cold games, {label}", []).append(reciprocal_ranks(lists, of_cold))
        report(name, found)


def one_side():
    """Games are linked if two Amazon users reviewed one right after the other. A tenth loses all its links."""
    events = pl.read_parquet(data_path("amazon-games/events.parquet")).sort("user", "time", maintain_order=True)
    steps = events.select(a="item", b=pl.col("item").shift(1).over("user")).filter(pl.col("a") != pl.col("b"))
    counts = steps.group_by(source=pl.min_horizontal("a", "b"), target=pl.max_horizontal("a", "b")).len()
    links, found = counts.filter(pl.col("len") > 1).drop("len").sort("source", "target"), {}
    both = pl.concat([links, links.select(source="target", target="source")])
    items = pl.read_parquet(data_path("amazon-games/items.parquet")).filter(
        pl.col("item").is_in(both["source"].implode())
    )
    for seed in SPLITS:
        cold = items["item"].shuffle(seed)[: len(items) // 10]
        shown = links.filter(~pl.any_horizontal(pl.all().is_in(cold.implode())))
        model = thali.LinkModel().fit(thali.read_links(shown, directed=False), node_features=items)
        warm, selves = items["item"].filter(~items["item"].is_in(cold.implode())), pl.DataFrame({"a": cold, "b": cold})
        baselines = {"table": model.suggest(cold, candidates=warm), "TF-IDF": by_tf_idf(items, selves, cold, warm)}
        for label, lists in baselines.items():
            found.setdefault(f"cold games, {label}", []).append(reciprocal_ranks(lists, both))
    report("Games reviewed in a row", found)


if __name__ == "__main__":
    main(bipartite, one_side)
