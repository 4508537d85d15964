"""Refits, dropped-in files, the gate, rollback and retention."""

import shutil
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest
import sqlalchemy as sa

import thali
from tests.live.conftest import bought, eventually, items_of, on_both
from thali.data import samples
from thali.live import ConflictError, kept, lease, schema


def fitted(log, **tables):
    with thali.errors.collect_notes(quiet=True):
        return thali.EventModel(n_jobs=1).fit(log, **tables)


def usual_orders(log):
    """Each customer buys their three commonest items again."""
    usual = log.group_by("user", "item").len().sort("len", "item").group_by("user", maintain_order=True).tail(3)
    return usual.sort("user", "item").select("user", "item", basket="user")


def stored_events(live):
    with live._database.reading() as connection:
        return connection.execute(sa.select(sa.func.count()).select_from(schema.events)).scalar_one()


@on_both
def test_a_refit_and_a_rollback_keep_every_event_once(live, opened, path, log):
    other = opened()
    first = other.model._account.fitted_at
    live.record(usual_orders(log))
    live.put_items([{"item": "tea", "price": 99}])
    state = live.refit()
    assert (state["generation"], state["refit"]["status"], state["kept"]) == (2, "accepted", [1, 2])
    assert len(thali.load(path)._events()) == len(log) + len(usual_orders(log))
    live.record(bought("zed", "jam"))
    assert live.rollback()["kept"] == [1]
    other._follower.follow()
    for each in (live, other, opened()):
        assert (each.state()["generation"], each.model._account.fitted_at) == (3, first)
        assert len(each.model._events()) == len(log) + len(usual_orders(log)) + 1
        assert each.model.trending(where={"price": 99})["item"].to_list() == ["tea"]
    with pytest.raises(ConflictError, match="no earlier model"):
        live.rollback()


def test_visitors_who_never_return_do_not_make_a_refit_ignore_order(live):
    before = live.model._account.facts["order"]
    live.record([{"user": f"visitor {n}", "item": ("tea", "jam", "rice")[n % 3]} for n in range(4000)])
    assert live.refit(force=True)["generation"] == 2
    assert live.model._account.facts["order"] == before


def test_a_truncated_export_is_declined_through_a_restart_until_it_is_forced(live, opened, path, log):
    users = len(live.model.users_)
    fitted(log.filter(pl.col("user") < "e"), item_features=samples.made_up_products()).save(path)
    for each in (opened(background=True), opened()):
        state = each.state()
        assert (state["generation"], state["refit"]["status"]) == (1, "declined")
        assert f"of the {users} users" in state["problem"]
        assert len(each.model.users_) == len(thali.load(path).users_) == users
        each.close()
    assert live.refit(force=True)["problem"] is None
    assert len(live.model.users_) == len(thali.load(path).users_) < users / 2


def test_a_model_without_the_item_table_is_declined(live, path, log):
    fitted(log).save(path)
    assert "no item table" in live.refit()["problem"]


def test_a_clearly_worse_model_is_declined_and_an_equal_one_is_not(live, path, log):
    live.record(usual_orders(log))
    shuffled = log.with_columns(item=log["item"].gather(np.random.default_rng(0).permutation(len(log))))
    fitted(shuffled.unique(["order", "item"]), item_features=samples.made_up_products()).save(path)
    assert "clearly worse" in live.refit()["problem"]
    thali.EventModel(random_state=1, n_jobs=1).fit(log, item_features=samples.made_up_products()).save(path)
    assert live.refit()["problem"] is None
    assert (live.model.random_state, len(live.model._events())) == (1, len(log) + len(usual_orders(log)))


def test_a_clearly_worse_refit_is_declined(live, log, monkeypatch):
    shuffled = log.with_columns(item=log["item"].gather(np.random.default_rng(0).permutation(len(log))))
    poor = fitted(shuffled.unique(["order", "item"]), item_features=samples.made_up_products())
    monkeypatch.setattr(thali.EventModel, "_refitted", lambda *_, **__: poor)
    for day in range(5):
        live.record(usual_orders(log).with_columns(basket=pl.col("basket") + str(day)))
    state = live.refit()
    assert (state["generation"], state["refit"]["status"]) == (1, "declined")
    assert "clearly worse" in state["problem"]


def test_a_file_from_elsewhere_takes_up_only_the_events_after_its_last_date(live, path, model_file, log):
    hours = [log["time"].max() + np.timedelta64(hour, "h").item() for hour in (1, 2)]
    exported = [{"user": user, "item": "tea", "time": hours[0]} for user in ("zed", "yan", "visitor")]
    live.record(exported + bought("zed", "jam", time=hours[1]))
    live.merge_users("visitor", "yan")
    thali.load(model_file).updated(exported).save(path)
    assert live.refit()["refit"]["status"] == "accepted"
    assert (items_of(live.model, "zed"), items_of(live.model, "yan")) == (["jam", "tea"], ["tea", "tea"])


def test_a_damaged_file_changes_nothing_and_the_next_refit_replaces_it(live, opened, path):
    path.write_bytes(path.read_bytes()[:1000])
    restarted = opened(background=True)
    assert restarted.state()["problem"].startswith("shop.thali is damaged")
    assert "ann" in restarted.model.users_
    restarted.close()
    assert live.refit()["problem"] is None
    assert "ann" in thali.load(path).users_


@pytest.mark.parametrize("lost", ["path", "folder"])
def test_either_the_path_or_the_kept_folder_is_enough_to_start(live, opened, path, lost):
    live.record(bought("zed", "tea"))
    live.refit()
    live.record(bought("zed", "jam"))
    path.unlink() if lost == "path" else shutil.rmtree(f"{path}.kept")
    assert items_of(opened().model, "zed") == ["jam", "tea"]
    assert "zed" in thali.load(path).users_


def test_a_crash_between_the_commit_and_the_copy_is_not_taken_for_a_dropped_in_file(live, opened, path, monkeypatch):
    live.record(bought("zed", "tea"))
    with monkeypatch.context() as patch:
        patch.setattr(kept, "_copy", lambda *_: int("crash"))
        live.refit()
    assert "zed" not in thali.load(path).users_
    restarted = opened(background=True)
    eventually(lambda: "zed" in thali.load(path).users_)
    assert (restarted.state()["generation"], restarted.state()["problem"]) == (2, None)


@on_both
def test_old_events_are_dropped_only_once_every_kept_model_holds_them(opened, path):
    live, sleeper, patient = opened(retention=1e-6), opened(), opened()
    assert "zed" not in sleeper.model.users_
    counts = []
    for item in ("tea", "jam", "rice", "naan"):
        live.record(bought("zed", item))
        live.refit()
        live.dashboard()
        patient._upkeep.drop_old()
        counts.append(stored_events(live))
        live._upkeep.drop_old()
    assert (counts, stored_events(live)) == ([1, 2, 3, 3], 2)
    assert len(list(path.parent.glob("shop.thali.kept/*.thali"))) == 3
    live.rollback()
    live.rollback()
    for each in (live, sleeper):
        assert items_of(each.model, "zed") == ["jam", "naan", "rice", "tea"]


def test_one_process_holds_the_lease_and_a_lost_lease_publishes_nothing(live, opened, monkeypatch):
    held = lease.Lease(live._database)
    assert opened().state()["refit"]["status"] == "running"
    for change in (live.refit, live.rollback):
        with pytest.raises(ConflictError, match="running"):
            change()
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    lease.Lease(live._database)
    with pytest.raises(ConflictError, match="taken over"):
        live._kept.publish(live._follower.view.replica, "refit", holder=held.holder)
    assert live.state()["generation"] == 1


@pytest.mark.slow
def test_a_killed_process_loses_nothing_that_it_acknowledged_and_frees_its_lease(live, path, store):
    script = f"""
import os, thali
from thali.live.lease import Lease
live = thali.Live({str(path)!r}, store={store!r}, background=False)
Lease(live._database)
live.record([{{"user": "zed", "item": "tea"}}])
os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert live.state()["refit"]["status"] == "none"
    assert items_of(live.model, "zed") == ["tea"]


@pytest.mark.slow
def test_workers_refit_when_it_is_due_in_another_process_while_events_arrive(opened):
    workers, sent = [opened(background=True, refit_every="1s") for _ in range(2)], []

    def both_have_swapped():
        sent.append(workers[len(sent) % 2].record(bought("zed", "tea")))
        return all(worker.state()["generation"] > 1 for worker in workers)

    eventually(both_have_swapped, 300)
    assert [len(items_of(worker.model, "zed")) for worker in workers] == [len(sent)] * 2


def test_a_running_worker_notices_a_dropped_in_file(opened, path, model_file):
    live = opened(background=True)
    thali.load(model_file).updated([("zed", "tea")]).save(path)
    eventually(lambda: "zed" in live.model.users_)
