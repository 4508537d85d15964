import datetime

import pytest
import sqlalchemy as sa

import thali
from tests.live.conftest import bought, items_of, on_both
from thali.live import schema
from thali.live.kept import KeptModels


def whole_store(live):
    with live._database.reading() as connection:
        return repr([connection.execute(sa.select(table)).all() for table in schema.metadata.sorted_tables])


@on_both
def test_a_login_joins_a_visitor_to_their_account_now_and_later(live, opened):
    other, had = opened(), items_of(live.model, "ann")
    live.record(bought("visitor", "tea"))
    assert "visitor" in other.model.users_
    assert live.merge_users("visitor", "ann") == {"merged": 1, "events": 1}
    live.record(bought("visitor", "jam"))
    for each in (other, opened()):
        assert items_of(each.model, "ann") == sorted([*had, "tea", "jam"])
        assert "visitor" not in each.model.users_
        assert each.ask("recommend", "visitor").results.equals(each.model.recommend("ann"))


def test_merges_chain_but_never_join_two_accounts_or_loop(live):
    live.record(bought("a", "tea") + bought("b", "jam"))
    live.model.recommend("a")
    pairs = [("a", "b"), ("b", "c"), ("a", "bob"), ("c", "a"), ("c", "c")]
    assert [live.merge_users(*pair)["merged"] for pair in pairs] == [1, 1, 0, 0, 0]
    live.record(bought("a", "rice"))
    assert items_of(live.model, "c") == ["jam", "rice", "tea"]
    assert live.ask("recommend", "a").results["user"][0] == "c"


def test_a_placeholder_is_never_one_person(live):
    events = bought("undefined", "tea") + bought("guest", "jam", basket=1) + bought("zed", "(not set)")
    assert live.record(events) == (1, 0, 2)
    live.record({"type": "identify", "anonymousId": "null", "userId": "ann"})
    with pytest.raises(thali.InputError, match="nobody"):
        live.merge_users("undefined", "ann")
    assert not {"undefined", "guest", "zed"} & set(live.model.users_)
    assert live._follower.current().directory.accounts == {}


@on_both
def test_forgetting_leaves_no_id_in_the_store_or_any_file(live, opened, path):
    other = opened()
    live.start_experiment("test", {"a": {}, "b": {}})
    live.record(bought("secret-visitor", "tea", id="e1") + bought("secret-account", "jam", value=3))
    live.put_users([{"user": "secret-visitor", "town": "secret-town"}, {"user": "ann", "town": "Ely"}])
    live.refit(force=True)  # a kept model from before the merge
    live.ask("recommend", "secret-visitor")
    other.ask("recommend", "secret-account")  # still waiting to be logged
    live.merge_users("secret-visitor", "secret-account")
    live.refit(force=True)
    live.experiment("test")
    assert b"secret" in path.read_bytes()
    assert live.forget("secret-visitor") == {"users": 1, "events": 2, "lists": 1}
    assert not any("secret" in user for user in other.model.users_)
    other.close()
    assert "secret" not in whole_store(live)
    assert [file.name for file in path.parent.rglob("*") if file.is_file() and b"secret" in file.read_bytes()] == []


def test_forgetting_lasts_through_a_refit_a_rollback_and_a_reimport(live, opened, log):
    live.refit(force=True)
    live.forget(["jo"])
    rows = log.filter(user="jo")
    assert live.record(rows) == (0, 0, len(rows))
    for change in (live.rollback, live.refit, lambda: None):
        change()
        assert "jo" not in live.model.users_ + opened().model.users_
    assert live.record(bought("jo", "tea")).accepted == 1
    live.refit()
    live.rollback()
    assert items_of(opened().model, "jo") == ["tea"]


def test_a_file_from_elsewhere_loses_their_past_but_not_what_they_did_since(live, path, model_file):
    live.forget(["jo", "kit"])
    later = datetime.datetime.now(datetime.UTC).replace(tzinfo=None)
    thali.load(model_file).updated(
        [{"user": user, "item": "tea", "time": later} for user in ("jo", "ann", "bob", "cy")]
    ).save(path)
    assert live.refit()["refit"]["status"] == "accepted"
    for model in (live.model, thali.load(path)):
        assert (items_of(model, "jo"), items_of(model, "kit")) == (["tea"], [])


def test_an_old_login_does_not_come_back_with_a_reimport(live):
    login = {
        "type": "identify",
        "anonymousId": "secret-visitor",
        "userId": "secret-account",
        "timestamp": "2020-01-01T10:00:00Z",
    }
    live.record(login)
    assert "secret" in whole_store(live)
    live.forget("secret-account")
    live.record(login)
    assert "secret" not in whole_store(live)


def test_someone_forgotten_during_a_refit_is_not_in_its_model(live, opened, path, monkeypatch):
    publish = KeptModels.publish

    def forgetting_first(*given, **named):
        live.forget("jo")
        publish(*given, **named)

    monkeypatch.setattr(KeptModels, "publish", forgetting_first)
    assert live.refit()["generation"] == 2
    assert "jo" not in thali.load(path).users_


def test_files_that_a_crash_left_unscrubbed_are_scrubbed_later(live, path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(KeptModels, "scrub", lambda _: 1 / 0)
        live.forget("jo")
    assert "jo" in thali.load(path).users_
    assert "jo" not in live.model.users_
    live._upkeep.look()
    assert "jo" not in thali.load(path).users_


def test_old_rows_that_are_added_to_the_live_file_undo_no_deletion_or_login(live, path, log):
    had = items_of(live.model, "ann")
    live.record(bought("visitor", "tea"))
    live.merge_users("visitor", "ann")
    live.forget("bob")
    live.record(bought("bob", "jam"))
    live.refit()
    thali.load(path).updated(log.filter(user="bob")).updated(bought("visitor", "rice")).save(path)
    assert live.refit()["refit"]["status"] == "accepted"
    assert items_of(live.model, "bob") == items_of(thali.load(path), "bob") == ["jam"]
    assert items_of(live.model, "ann") == sorted([*had, "tea", "rice"])


def test_forgetting_leaves_no_item_that_only_they_had(live):
    live.record(bought("jo", "a gift for Kim"))
    live.forget("jo")
    assert "Kim" not in whole_store(live)
