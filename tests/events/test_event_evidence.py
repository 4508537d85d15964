"""The kernels against plain arithmetic, and the rewinding against leaks."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import thali
from thali.events.fit.coding import first_history
from thali.events.fit.rewinds import rewinds
from thali.events.queries.evidence._select import BINS, keep_largest
from thali.events.queries.evidence.candidates import Candidates, Questions
from thali.events.queries.reasons import _shapley
from thali.events.record.columns import COLUMNS
from thali.numerics.rows import Rows


def dense(table, n_items, column):
    matrix, rows = np.zeros((n_items, n_items)), Rows(*table)
    matrix[rows.owners(), rows.indices] = rows.data[:, column]
    return matrix


def columns_of(model, user):
    evidence = model._record.evidence
    question = Questions.about(evidence.history, np.array([model.users_.index(user)]), evidence.clock.now)
    everything = Rows.one(np.arange(evidence.n_items, dtype=np.int32))
    columns = Candidates.of(evidence, question, depths=(0, 0), given=everything).columns()
    return dict(zip(COLUMNS, columns.T, strict=True))


@given(st.lists(st.floats(-1, 1e6, width=32), max_size=60), st.integers(0, 70))
def test_keep_largest_misses_only_near_ties(values, wanted):
    values, bins, kept = np.array(values, np.float32), np.zeros(BINS, np.int32), np.empty(70, np.int32)
    kept = kept[: keep_largest(values, 0, len(values), wanted, bins, kept)]
    assert len(set(kept)) == min(wanted, (values > 0).sum())
    assert np.delete(values, kept).max(initial=0) <= 1.04 * values[kept].min(initial=1e7) + 1e-37
    assert not bins.any()


def test_the_table_by_people_is_the_damped_gram_matrix(walks, walker):
    had = np.zeros((500, 100))
    had[walks["user"], walks["item"]] = 1
    weights, scales = (had.sum(axis=1) + 5) ** -0.5, (had.sum(axis=0) + 5) ** -0.5
    gram = (had.T * weights) @ had * np.outer(scales, scales) / np.average(weights, weights=had.sum(axis=1))
    tables = walker._record.evidence.tables
    assert np.allclose(dense(tables.by_people, 100, 0), gram - np.diag(gram.diagonal()), atol=1e-5)
    leading = np.linalg.eigh(gram)[1][:, -1]
    assert abs(leading @ tables.taste.vectors[:, 0]) > 0.99


def test_the_table_by_order_counts_what_follows(walks, walker):
    items, counts = walks["item"].to_numpy().reshape(500, 8), np.zeros((8, 100, 100))
    for distance in range(1, 8):
        np.add.at(counts[distance], (items[:, :-distance], items[:, distance:]), 0.8 ** (distance - 1))
    scales = (np.bincount(items.ravel()) + 5) ** -0.5
    for column, truth in enumerate((counts[1], counts.sum(axis=0), counts.sum(axis=0).T)):
        truth = truth * np.outer(scales, scales) * (1 - np.eye(100))
        assert np.allclose(dense(walker._record.evidence.tables.by_order, 100, column), truth, atol=1e-5)


def test_votes_are_sums_over_the_history(walks, walker):
    own, columns, tables = walks["item"][:8], columns_of(walker, 0), walker._record.evidence.tables
    for name, truth in {
        "people all": dense(tables.by_people, 100, 0)[own.unique()].sum(axis=0),
        "next after last": dense(tables.by_order, 100, 0)[own[-1]],
    }.items():
        assert np.allclose(columns[f"votes: {name}"] * columns[f"peak: {name}"], truth, atol=1e-5)
    query = tables.taste.scales[own.unique()] @ tables.taste.vectors[own.unique()]
    assert np.allclose(columns["match: taste all 2"], tables.taste.vectors @ query / np.linalg.norm(query), atol=1e-5)


def test_own_and_item_columns_are_the_logs_counts(orders, store):
    columns, period = columns_of(store, "user 5"), store._record.evidence.clock.period
    ages = orders.with_columns(age=(pl.max("time") - pl.col("time")).dt.total_microseconds() / 1e6 / period)
    own = ages.filter(pl.col("user") == "user 5").group_by("item")
    for item, count, idle, oldest in own.agg(pl.len(), idle=pl.min("age"), oldest=pl.max("age")).iter_rows():
        found = [columns[f"own: {name}"][store.items_.index(item)] for name in ("count", "idle", "gap")]
        assert found == pytest.approx([count, idle, (oldest - idle) / max(count - 1, 1)], abs=1e-4)
    items = ages.group_by("item").agg(
        pl.n_unique("user"), trend=(0.125 ** pl.col("age")).sum(), slow=(0.5 ** (pl.col("age") / 1.5)).sum()
    )
    items = items.with_columns(pl.col("trend") + 20 * pl.col("slow") / pl.sum("slow"))
    items = items[[items["item"].index_of(item) for item in store.items_]]
    assert columns["item: people"].tolist() == items["user"].to_list()
    assert np.allclose(columns["item: trend 3"], items["trend"] / items["trend"].mean(), atol=1e-3)


def test_the_shares_of_a_reason_add_up(store):
    rows = np.column_stack(list(columns_of(store, "user 5").values()))
    totals = np.array([_shapley(store._record, row).sum() for row in rows[:20]])
    assert np.ptp(store._record.ranker.odds(rows[:20]) - totals) < 1e-3  # what is left is one ordinary item's


def test_a_bulk_import_is_no_answer(orders):
    bulk = orders.tail(1).select(
        "user", item=pl.lit("junk"), time=orders["time"].quantile(0.9), basket=pl.lit("import")
    )
    bulk = bulk.join(pl.DataFrame({"at": range(500)}), how="cross").with_columns(item=pl.format("junk {}", "at"))
    log = thali.read_events(pl.concat([orders, bulk.drop("at")]))
    history, clock, coding = first_history(log, None)
    for *_, lessons in rewinds(history, clock, coding.has_baskets, 3, np.random.default_rng(0)):
        answers = log.items.decode(np.append(lessons.next.indices, lessons.soon.indices))
        assert len(answers) and not answers.str.starts_with("junk").any()


@pytest.mark.parametrize("order", ["time", "position", None])
def test_no_answer_is_in_its_evidence(order):
    rng = np.random.default_rng(0)
    log = pl.DataFrame({"user": rng.integers(100, size=2000), "item": np.arange(2000)})  # an item names its event
    if order:
        log = log.with_columns(pl.Series(order, rng.integers(30, size=2000)))
    history, clock, coding = first_history(thali.read_events(log), None)
    states = rewinds(history, clock, coding.has_baskets, 3, rng)
    assert len(states) > 1
    for keep, _, (questions, following, soon, _) in states:
        assert not np.isin(np.append(following.indices, soon.indices), history.item[keep]).any()
        for at in range(len(following)):
            known = [*questions.history.item[questions.first[at] : questions.stop[at]], *questions.carts[at]]
            assert not {*following[at], *soon[at]} & set(known)
