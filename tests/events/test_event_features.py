"""The features against plain arithmetic, and the training examples against leaks."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import thali
from tests.events.conftest import features_of
from thali.engine.candidates import Candidates
from thali.engine.explanations import shapley_values
from thali.engine.family import feature_values
from thali.events.features._select import BINS, keep_largest
from thali.events.features.cooccurrence import Cooccurrence
from thali.events.features.embeddings import Embeddings
from thali.events.fit import slates, trainer
from thali.events.fit.corpus import Corpus
from thali.events.fit.snapshots import snapshots
from thali.events.fit.source import Source
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers


def dense(table, n_items, column):
    matrix, rows = np.zeros((n_items, n_items)), table.floats(np.arange(n_items))
    matrix[rows.owners(), rows.indices] = rows.data[:, column]
    return matrix


def log_of(frame):
    source = Source.read(thali.read_events(frame), dict.fromkeys(("goal", "negative", "shown")), lists_cold=False)
    corpus = Corpus(source.history, source.clock, source.slates, Workers(1), None)
    return source.log(corpus), source.inventory.items


@given(st.lists(st.floats(-1, 1e6, width=32), max_size=60), st.integers(0, 70))
def test_keep_largest_misses_only_near_ties(values, wanted):
    values, bins, kept = np.array(values, np.float32), np.zeros(BINS, np.int32), np.empty(70, np.int32)
    kept = kept[: keep_largest(values, 0, len(values), wanted, bins, kept)]
    assert len(set(kept)) == min(wanted, (values > 0).sum())
    assert np.delete(values, kept).max(initial=0) <= 1.04 * values[kept].min(initial=1e7) + 1e-37
    assert not bins.any()


def test_the_table_by_users_is_the_damped_gram_matrix(walks, walker):
    had = np.zeros((500, 100))
    had[walks["user"], walks["item"]] = 1
    weights, scales = (had.sum(axis=1) + 5) ** -0.5, (had.sum(axis=0) + 5) ** -0.5
    gram = (had.T * weights) @ had * np.outer(scales, scales) / np.average(weights, weights=had.sum(axis=1))
    table = walker._record.family(Cooccurrence).neighbours.by_users
    assert np.allclose(dense(table, 100, 0), gram - np.diag(gram.diagonal()), atol=gram.max() / 250)
    assert abs(np.linalg.eigh(gram)[1][:, -1] @ walker._record.family(Embeddings).taste.vectors.floats()[:, 0]) > 0.99


def test_the_table_by_order_counts_what_follows(walks, walker):
    items, counts = walks["item"].to_numpy().reshape(500, 8), np.zeros((8, 100, 100))
    for distance in range(1, 8):
        np.add.at(counts[distance], (items[:, :-distance], items[:, distance:]), 0.8 ** (distance - 1))
    scales = (np.bincount(items.ravel()) + 5) ** -0.5
    for column, truth in enumerate((counts[1], counts.sum(axis=0), counts.sum(axis=0).T)):
        truth = truth * np.outer(scales, scales) * (1 - np.eye(100))
        table = walker._record.family(Cooccurrence).neighbours.by_order
        assert np.allclose(dense(table, 100, column), truth, atol=truth.max() / 200)


def test_knn_scores_are_sums_over_the_history(walks, walker):
    own, features = walks["item"][:8], features_of(walker, 0)
    tables, taste = walker._record.family(Cooccurrence).neighbours, walker._record.family(Embeddings).taste
    for name, truth in {
        "users all": dense(tables.by_users, 100, 0)[own.unique()].sum(axis=0),
        "next after last": dense(tables.by_order, 100, 0)[own[-1]],
    }.items():
        scores = features[f"co-occurrence: {name}"] * features[f"co-occurrence: peak of {name}"]
        assert np.allclose(scores, truth, atol=1e-5)
    scales = (walks.unique(["user", "item"])["item"].value_counts().sort("item")["count"].to_numpy() + 5) ** -0.5
    query = scales[own.unique()] @ taste.vectors.floats()[own.unique()]
    assert np.allclose(
        features["embeddings: taste all 2"], taste.vectors.floats() @ query / np.linalg.norm(query), atol=1e-5
    )


def test_history_and_popularity_are_the_logs_counts(orders, store):
    features, period, place = features_of(store, "user 5"), store._record.log.clock.period, store.items_.index
    ages = orders.with_columns(
        age=(pl.max("time") - pl.col("time")).dt.total_microseconds() / 1e6 / period,
        ticks=(pl.col("time").rank("min").max() - pl.col("time").rank("min")) / (pl.len() / 10),
    )
    own = ages.filter(pl.col("user") == "user 5").group_by("item")
    for item, count, idle, oldest in own.agg(pl.len(), idle=pl.min("age"), oldest=pl.max("age")).iter_rows():
        found = [features[f"history: {name}"][place(item)] for name in ("count", "idle", "gap")]
        assert found == pytest.approx([count, idle, (oldest - idle) / max(count - 1, 1)], abs=1e-4)
    fading = {"trend": (0.125 ** pl.col("ticks")).sum(), "slow": (0.5 ** (pl.col("ticks") / 1.5)).sum()}
    items = ages.group_by("item").agg(pl.n_unique("user"), **fading)
    items = items.with_columns(pl.col("trend") + 20 * pl.col("slow") / pl.sum("slow"))
    places = list(map(place, items["item"]))
    assert features["popularity: users"][places].tolist() == items["user"].to_list()
    assert np.allclose(features["popularity: goals 5"][places], items["trend"] / items["trend"].mean(), atol=1e-3)


def test_recent_pairs_are_the_shares_of_others_next_steps_and_baskets(orders, store):
    others = orders.filter(pl.col("user") != "user 5")
    baskets = others.group_by("user", "time").agg("item").sort("user", "time")
    baskets = baskets.with_columns(following=pl.col("item").shift(-1).over("user"))
    source = "rare 7"
    held = baskets.filter(pl.col("item").list.contains(source)).sort("time")
    held = held.filter(pl.col("user").ne_missing(pl.col("user").shift(-1)))  # a run of one person counts once
    features = features_of(store, "user 5", cart=[source])
    for name, column in (("with cart", "item"), ("after cart", "following")):
        counts = dict(held[column].drop_nulls().explode().value_counts().rows())
        truth = [counts.get(item, 0) * (item != source) / (len(held) + 3) for item in store.items_]
        assert features[f"recent pairs: {name}"][: len(truth)] == pytest.approx(truth, abs=1e-5)


def test_the_shares_of_a_reason_add_up(store):
    engine, rows = store._record.engine, np.column_stack(list(features_of(store, "user 5").values()))[:20]
    parts = np.split(rows, np.cumsum([len(each.columns) for each in engine.families])[:-1], axis=1)
    pairs = zip(engine.families, parts, strict=True)
    neutral = np.hstack([[family.neutral(row) for row in part] for family, part in pairs], dtype=np.float32)
    gains = engine.ranker.log_odds(rows, engine.names) - engine.ranker.log_odds(neutral, engine.names)
    assert [shapley_values(engine, row).sum() for row in rows] == pytest.approx(gains, abs=1e-3)


def test_a_bulk_import_is_no_answer(orders):
    moment = orders["time"].quantile(0.9)
    bulk = pl.DataFrame({"user": "user 3", "item": [f"junk {at}" for at in range(500)], "time": moment, "basket": "b"})
    log, items = log_of(pl.concat([orders, bulk]))
    for snapshot in snapshots(log, 3, np.random.default_rng(0)):
        parts = snapshot.cases.next, snapshot.cases.soon, snapshot.replay.cases.next
        answers = items.decode(np.concatenate([part.indices for part in parts]))
        assert len(answers)
        assert not answers.str.starts_with("junk").any()


@pytest.mark.parametrize("order", ["time", "position", None])
def test_no_feature_sees_its_own_label(order, monkeypatch):
    """Each item has one event, so any count of an answer, in any family, would be that event itself."""
    rng, examples_of, checked = np.random.default_rng(0), trainer.examples_of, []
    log = pl.DataFrame({"user": rng.integers(60, size=900), "item": np.arange(900)})
    log = log.with_columns(pl.Series(order, rng.integers(300, size=900))) if order else log

    def watched(families, requests, cases, *rest):
        answers = Rows(cases.next.starts, cases.next.indices).beside(Rows(cases.soon.starts, cases.soon.indices))
        blank = Rows(answers.starts, np.full_like(answers.indices, 900))
        values = [feature_values(families, Candidates.given(requests, rows)) for rows in (answers, blank)]
        checked.append((len(answers.indices), requests.log.journal.has_news, np.array_equal(*values)))
        return examples_of(families, requests, cases, *rest)

    monkeypatch.setattr(trainer, "examples_of", watched)
    thali.EventModel(n_jobs=1).fit(log)
    counts, were_replayed, were_blank = zip(*checked, strict=True)
    assert sum(counts) > 100
    assert all(were_blank)
    assert any(were_replayed) == (order == "time")


def test_no_slate_sees_its_own_click(monkeypatch):
    rng, examples, checked = np.random.default_rng(0), slates._examples, []
    shown = pl.DataFrame({"item": np.arange(1500), "time": np.arange(1500) // 6, "user": np.arange(1500) // 3 % 40})
    shown = shown.with_columns(clicked=rng.random(1500) < 0.3)

    def watched(*arguments):
        found = examples(*arguments)
        firsts = (found.sizes.cumsum() - found.sizes).repeat(found.sizes)
        checked.append((found.labels.sum(), np.array_equal(found.columns, found.columns[firsts])))
        return found

    monkeypatch.setattr(slates, "_examples", watched)
    thali.EventModel(n_jobs=1).fit(shown.filter("clicked").drop("clicked"), impressions=shown)
    assert sum(clicks for clicks, _ in checked) > 200
    assert all(are_alike for _, are_alike in checked)
