import warnings

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import thali
from tests.cluster.conftest import spread
from tests.events.conftest import features_of, made_up_shop
from thali.cluster import ParquetDataset
from thali.cluster.connection import Cluster
from thali.data import samples
from thali.events.fit import corpus, trainer


def test_a_cluster_gives_the_same_model_and_lists(two_nodes):
    log = samples.made_up_events(40)
    here, there = thali.EventModel().fit(log), thali.EventModel().fit(log, cluster=two_nodes.address)
    assert_frame_equal(there.recommend(there.users_, cluster=two_nodes.address), here.recommend(here.users_))


def test_shards_hold_what_one_machine_reads_and_count_it_alike(two_nodes, tmp_path, monkeypatch):
    """The log has guests, kinds, context, impressions, a fee, a stray date, and returns apart from their sales."""
    log, row = made_up_shop(60), pl.int_range(pl.len())
    log = log.with_columns(
        user=pl.when(pl.col("user") != "user 7").then("user"),
        event=pl.when(row % 7 == 0)
        .then(pl.lit("view"))
        .when(row % 31 == 1)
        .then(pl.lit("impression"))
        .otherwise(pl.lit("purchase")),
        quantity=1.0,
        town=pl.col("user").str.slice(-1),
    )
    returns = log.filter(user="user 5", event="purchase")[2:9:3].with_columns(
        quantity=-1.0, time=pl.col("time") + pl.duration(hours=1)
    )
    stray = log[2].with_columns(time=pl.col("time") + pl.duration(days=5000), basket=pl.lit("stray"))
    log, options = pl.concat([log, returns, stray]), {"context": ["town"], "ignore": "rare 1"}
    with warnings.catch_warnings(action="ignore", category=thali.DataWarning):
        here = thali.EventModel(goal="purchase").fit(thali.read_events(log, **options))
        monkeypatch.setattr(corpus, "SAMPLE_EVENTS", 1000)
        data = ParquetDataset(spread(log, tmp_path / "log"), **options)
        thali.EventModel(goal="purchase").fit(data, cluster=two_nodes.address).save(tmp_path / "m.thali")
    there = thali.load(tmp_path / "m.thali")

    assert there.kinds_ == here.kinds_
    assert there._now == here._now
    assert_frame_equal(*(model._events().to_frame().drop("basket") for model in (there, here)), check_row_order=False)
    ours, theirs = (features_of(model, "user 5", cart=["chips"]) for model in (there, here))
    places = here._record.inventory.items.positions_in(there._record.inventory.items)
    for name in ("popularity: users", "habits: repeat rate", "habits: usual gap", "history: count"):
        assert ours[name][places] == pytest.approx(theirs[name], rel=0.1 if "gap" in name else 1e-3), name  # in periods
    for name in (
        "popularity: goals 6",
        "co-occurrence: users all",
        "co-occurrence: basket",
        "co-occurrence: soon after long",
    ):
        assert np.corrcoef(ours[name][places], theirs[name])[0, 1] > 0.99, name
    later = there.updated([{"user": "user 5", "item": "chips", "event": "purchase", "town": "5"}])
    assert len(later._events()) == len(here._events()) + 1


def test_a_fit_outlives_a_node_and_resumes_on_a_smaller_cluster(two_nodes, tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "SAMPLE_EVENTS", 1000)
    monkeypatch.setattr(corpus, "_MOMENTS", 2)
    folder, third = spread(made_up_shop(60), tmp_path / "log"), two_nodes.add_worker()
    two_nodes.wait_for_nodes()

    def lists(**options):
        model = thali.EventModel().fit(folder, cluster=two_nodes.address, **options)
        return model.recommend(model.users_)

    state, states = trainer.Fitting._state, []

    def state_or_stop(*arguments):
        states.append(1)
        if len(states) == 2:
            raise KeyboardInterrupt
        return state(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer.Fitting, "_state", state_or_stop)
        lists(checkpoint=tmp_path / "fit.state")

    submit, held = Cluster.submit, []

    def submit_and_kill(cluster, *arguments, **options):
        reference = submit(cluster, *arguments, **options)
        held.append(len(two_nodes.worker_nodes))
        if len(held) == 40:
            two_nodes.remove_node(third, allow_graceful=False)
        return reference

    with monkeypatch.context() as patch:
        patch.setattr(Cluster, "submit", submit_and_kill)
        disturbed = lists()
    assert (held[0], held[-1]) == (2, 1)

    tables_of, built = trainer.tables_of, []
    monkeypatch.setattr(trainer, "tables_of", lambda *arguments: built.append(1) or tables_of(*arguments))
    assert_frame_equal(lists(checkpoint=tmp_path / "fit.state"), disturbed)
    assert len(built) == 1  # of the last snapshot alone
