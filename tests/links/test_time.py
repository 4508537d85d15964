"""Dated graphs: the timeline and its paths against plain sums, and what the forecaster learns."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import thali
from tests.links.test_graph import named_values
from thali import DataWarning, InputError, LinkModel, read_links
from thali.evaluation.links import LinkEvaluation
from thali.evaluation.splits import SplitPlan
from thali.links.features import recency
from thali.links.record.change import GraphChange, Renumbering
from thali.links.record.contacts import ContactLog
from thali.links.record.graph import IN, Graph
from thali.links.record.timeline import COUNT, HALF_LIVES, SENT, Timeline

pytestmark = pytest.mark.filterwarnings("ignore:.*(read as|already listed|self-loop):thali.DataWarning")


def bursts(seed=0):
    """Each week, 15 of 200 nodes wake up for four weeks. Those that are awake link at random."""
    rng = np.random.default_rng(seed)
    weeks = [rng.choice(200, 15, replace=False) for _ in range(33)]
    ends = np.hstack([rng.choice(np.concatenate(weeks[week : week + 4]), (2, 100)) for week in range(30)])
    return pl.DataFrame({"source": ends[0], "target": ends[1], "time": np.arange(3000) / 100})


@pytest.fixture(scope="module")
def dated():
    return LinkModel().fit(bursts()[:2800])


def random_log(directed):
    rng = np.random.default_rng(0)
    sources = rng.integers(20, size=150)
    log = ContactLog(sources, (sources + rng.integers(1, 20, 150)) % 20, 10 * rng.random(150), False)
    return Graph.of(log.sources, log.targets, 20, directed=directed), log


@pytest.mark.parametrize("directed", [False, True])
def test_a_timeline_sums_its_contacts_however_they_arrive(directed):
    graph, log = random_log(directed)
    whole, ages = Timeline.of(graph, log, 2.0), (log.times.max() - log.times) / 2
    for place, half_life in enumerate(HALF_LIVES):
        expected = np.bincount(log.sources, 0.5 ** (ages / half_life))
        np.testing.assert_allclose(whole.activity[:, SENT, place], expected, rtol=1e-4, atol=1e-9)
    for node, other, spans in zip(graph.neighbours.owners(), graph.neighbours.indices, whole.links, strict=True):
        own = ages[np.isin(log.sources, (node, other)) & np.isin(log.targets, (node, other))]
        assert spans == pytest.approx([own.max(), own.min(), len(own)], abs=1e-5)
    for is_later in log.times >= 6, log.sources % 2 == 0:
        change = GraphChange(Renumbering.adding(graph, 0, 0), graph, [], [], contacts=log.where(is_later))
        stepwise = Timeline.of(graph, log.where(~is_later), 2.0).updated(change)
        for part in "activity", "nodes", "links":
            np.testing.assert_allclose(getattr(stepwise, part), getattr(whole, part), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("directed", [False, True])
def test_recent_paths_are_matrix_products_from_either_end(directed):
    graph, log = random_log(directed)
    family = recency.LinkRecency(timeline := Timeline.of(graph, log, 2.0), directed)
    found = named_values([family], graph)
    np.testing.assert_allclose([*found.values()], [*named_values([family], graph, IN).values()], rtol=1e-5)
    as_given = np.ones((20, 20), bool) if directed else graph.order_keys[:, None] < graph.order_keys
    for name, (age, span, steps, by_count) in recency._LANES.items():
        weights = timeline.links[:, COUNT] ** (by_count / 2) / (1 + timeline.links[:, age] / span) ** 2
        near, far = (graph.neighbours.matrix(20, weights if step in steps else None).toarray() for step in (0, 1))
        expected = near / np.sqrt(graph.neighbours.sizes) @ far
        np.testing.assert_allclose(found[f"recency: {name}"][as_given], expected[as_given], rtol=1e-4)


def test_time_finds_the_next_links_that_the_graph_alone_cannot(dated):
    log = bursts()
    assert dated.score(log[2800:2900]) > 0.76 > 0.68 > LinkModel().fit(log[:2800].drop("time")).score(log[2800:2900])
    found = dated.suggest(dated.nodes_[:20])
    np.testing.assert_allclose(dated.predict(found["target"], found["source"]), found["score"], atol=1e-3)


def test_neither_the_unit_of_time_nor_saving_matters(dated, tmp_path):
    days = pl.datetime(2020, 1, 1) + pl.duration(days=(pl.col("time") * 100).round().cast(pl.Int64))
    LinkModel().fit(bursts()[:2800].with_columns(time=days)).save(tmp_path / "model.thali")
    loaded, pairs = thali.load(tmp_path / "model.thali"), np.array(dated.nodes_)[np.array(np.triu_indices(60, 1))]
    assert np.corrcoef(loaded.predict(*pairs), dated.predict(*pairs))[0, 1] > 0.97
    with pytest.raises(InputError, match="must be dates"):
        loaded.updated(bursts()[2800:])


def test_one_time_for_all_links_is_no_time():
    log = bursts()[:600]
    assert_frame_equal(
        LinkModel().fit(log.with_columns(time=5)).suggest(7), LinkModel().fit(log.drop("time")).suggest(7)
    )


def test_an_update_moves_the_clock(dated):
    log = bursts()
    updated = dated.updated(log[2800:2950])
    updated._check()
    ends = (updated._record.nodes.encode(log[end][:2950]) for end in ("source", "target"))
    contacts = ContactLog(*ends, log["time"][:2950].to_numpy(), False)
    contacts = contacts.where(contacts.sources != contacts.targets)
    expected = Timeline.of(updated._record.graph, contacts, dated._record.timeline.period)
    for part in "activity", "nodes", "links":
        np.testing.assert_allclose(
            getattr(updated._record.timeline, part), getattr(expected, part), rtol=1e-3, atol=1e-4
        )
    assert updated.score(log[2950:]) > dated.score(log[2950:]) + 0.05
    assert dated.updated([(0, 500)])._record.timeline.now == dated._record.timeline.now


def test_a_split_by_time_sees_no_later_contact_and_has_a_baseline_for_it():
    links, rng = read_links(bursts()), np.random.default_rng(0)
    ((train, test),) = LinkEvaluation.parts(links, SplitPlan("time", test_size=0.03), rng)
    assert train.contacts.time.max() < test.time.min()
    baselines = dict(LinkEvaluation.of(None, train, test, 10, rng).baselines())
    assert baselines["recently active"]["auc"].value > 0.8 > 0.7 > baselines["degree product"]["auc"].value
    with pytest.warns(DataWarning, match="times were not used"):
        assert next(LinkEvaluation.parts(links, SplitPlan(), rng))[0].contacts is None


def test_a_stray_date_does_not_age_the_whole_graph(dated):
    with pytest.warns(DataWarning, match="1 row dated far later"):
        updated = dated.updated(pl.DataFrame({"source": [0, 1], "target": [2, 3], "time": [28.5, 2805.0]}))
    assert updated._record.timeline.now == 28.5
    assert set(dated.suggest_for([])["target"]) <= set(bursts()[2600:2800]["target"])


def assert_same_timeline(found, expected):
    assert found.now == expected.now
    for part in "activity", "nodes", "links":
        np.testing.assert_allclose(getattr(found, part), getattr(expected, part), rtol=1e-3, atol=1e-4)


def shared_share(first, second):
    """Return how much of their top tens two models have in common."""
    lists = (model.suggest(first.nodes_[:100]) for model in (first, second))
    return len(next(lists).join(next(lists), on=["source", "target"])) / 1000


def test_a_contact_that_is_sent_again_counts_once(dated):
    log = bursts()
    overlapping = dated.updated(log[2750:2900]).updated(log[2850:2950]).updated(log[:100]).updated(log[2800:2950, :2])
    assert_same_timeline(overlapping._record.timeline, dated.updated(log[2800:2950])._record.timeline)


def test_contacts_with_only_a_date_always_count():
    days = ContactLog(np.array([0, 0]), np.array([1, 1]), np.array([1, 2]) * 86_400.0, True)
    assert len(days.unseen_in(days).times) == 2
    assert len((moments := days._replace(times=days.times + 1)).unseen_in(moments.where([0])).times) == 1


def test_forgetting_takes_a_nodes_contacts_out_of_every_count(dated):
    log, gone = bursts()[:2800], bursts()["source"][2799]
    log = log.filter(pl.col("source") != gone, pl.col("target") != gone, pl.col("source") != pl.col("target"))
    record = dated.without(gone)._record
    contacts = ContactLog(
        *(record.nodes.encode(log[end]) for end in ("source", "target")), log["time"].to_numpy(), False
    )
    assert_same_timeline(record.timeline, Timeline.of(record.graph, contacts, record.timeline.period))


@pytest.mark.filterwarnings("ignore:Found .* dated far later")
def test_rows_from_the_future_do_not_move_the_others_lists(dated):
    log = bursts()
    strays = pl.DataFrame({"source": [7] * 20, "target": log["target"][:20], "time": np.arange(20) + 37.0})
    later = dated.updated(strays).updated(log[2800:2900])
    assert later._record.timeline.now == log["time"][2899]
    assert shared_share(dated.updated(log[2800:2900]), later) > 0.85
    assert LinkModel().fit(pl.concat([log[:2800], strays]))._record.timeline.now == log["time"][2799]


@pytest.mark.filterwarnings("ignore:Found .* dated far later")
def test_the_clock_crosses_a_silence_once_several_nodes_bear_it_out_and_the_trends_survive(dated):
    model, clocks = dated, []
    for node in range(3):
        model = model.updated(pl.DataFrame({"source": node, "target": 9, "time": 500 + node / 10}))
        clocks.append(model._record.timeline.now)
    assert clocks == [dated._record.timeline.now] * 2 + [500.2]
    assert set(model.suggest_for([])["target"]) <= {0, 1, 2, 9, *bursts()[2600:2800]["target"]}


@pytest.mark.filterwarnings("ignore:Found .* dated far later")
def test_info_gives_the_last_date_that_the_clock_believes():
    log = bursts().with_columns(time=(1_600_000_000 + 86_400 * pl.col("time")).cast(pl.Int64))
    stray = log[:1].with_columns(time=2_000_000_000)
    model = LinkModel().fit(pl.concat([log[:2800], stray], how="vertical_relaxed"))
    updated = model.updated(log[2800:].with_columns(pl.col("time") * 1000))
    assert [dict(each.info().rows())["last date"] for each in (model, updated)] == ["2020-10-11", "2020-10-13"]
