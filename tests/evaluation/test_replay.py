"""The replay and slates. A spy stands in for the model, so that what it was told can be checked."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pytest

import thali
from thali.data.impressions import read_impressions
from thali.evaluation.fading import FadingCounts, Stream
from thali.evaluation.replay import Replay
from thali.evaluation.slates import cut_impressions


def news(count=3000, lifetime=60, seed=0):
    """A made-up log with a click a minute, on one of three stories, of which the oldest goes every `lifetime`."""
    rng, minute = np.random.default_rng(seed), np.arange(count)
    log = pl.DataFrame(
        {"user": rng.integers(400, size=count), "item": minute // lifetime + rng.integers(3, size=count)}
    )
    return log.with_columns(
        time=pl.datetime(2026, 1, 1) + pl.duration(minutes=pl.Series(minute)), device=pl.col("user") % 2
    )


def slates_of(log, lead=0):
    """Each click was on a list of it and two stale stories, shown `lead` minutes before."""
    shown = log.with_row_index("impression").with_columns(pl.col("time") - pl.duration(minutes=lead))
    return pl.concat(shown.with_columns(pl.col("item") - 4 * at, clicked=at == 0, price=at) for at in range(3))


@dataclass(frozen=True)
class Spy:
    """Lists whatever it has been told of last, and keeps what it is asked."""

    log: thali.Events
    told: pl.DataFrame
    asked: list
    slates: frozenset = frozenset()

    def _events(self):
        return self.log

    def _is_goal(self, log):
        return np.ones(len(log), bool)

    def _role_of(self, kind):
        return "shown" if kind == "impression" else "goal"

    def updated(self, events, impressions=None):
        told = self.told if events is None else pl.concat([self.told, events.to_frame().sort("time")])
        return replace(self, told=told, slates=self.slates | set([] if impressions is None else impressions.impression))

    def recommend(self, users, *, n, context, **_):
        self.asked.extend((user, context, len(self.told)) for user in users)
        items = self.told.reverse().select("item").unique(maintain_order=True).head(n)
        return pl.DataFrame({"user": users}).join(items, how="cross")

    def rank(self, user, items, *, at, context):
        self.asked.append((at, self.told["time"].max(), self.slates))
        return items.sort("price")


def replayed(log, impressions=None, step=None):
    train, test = thali.split(thali.read_events(log, context=["device"]), split="replay")
    spy = Spy(train, train.to_frame().sort("time"), [])
    shown = None if impressions is None else cut_impressions(impressions, train, test)[1]
    return Replay.of(spy, train, test, 10, np.random.default_rng(0), shown, step), spy


@pytest.mark.parametrize("step", [20, "20", "20min"])
def test_users_are_asked_in_their_context_just_before_the_step_in_which_they_act(step):
    replay, spy = replayed(log := news(), step=step)
    updated = replay.measure(spy)
    assert {known for _, _, known in spy.asked} == set(range(2400, 3000, 20))
    for user, context, known in spy.asked:
        assert user in log["user"][known : known + 20]
        assert context == {"device": str(user % 2)}
    assert updated["ndcg@10"].value > 3 * replay.variants(spy)["never updated"]["ndcg@10"].value


def test_fading_counts_choose_their_half_life_and_cannot_see_ahead():
    fast, slow = (dict(replayed(news(lifetime=span))[0].baselines())["fading counts"] for span in (30, 600))
    assert fast["half_life"].value <= 25
    assert min(fast["ndcg@10"].value, slow["ndcg@10"].value) > 0.5
    noise = news().with_columns(item=np.random.default_rng(1).integers(500, size=3000))
    assert dict(replayed(noise)[0].baselines())["fading counts"]["hits@10"].value < 0.05  # chance gives 0.02


def test_fading_counts_match_their_definition():
    rng = np.random.default_rng(0)
    user, item = rng.integers(20, size=300), rng.integers(40, size=300)
    stream = Stream(user, item, np.arange(300), np.arange(300.0), 40)
    steps = stream.steps(np.array([200, 250, 300]), 2, rng)
    lists = iter(np.split(FadingCounts(stream, 30).lists(steps, 5).indices, 24))
    for step in steps:
        shares, follows, had = np.zeros(40), np.zeros((40, 40)), {one: [] for one in range(20)}
        for at in range(step.start):
            weight, own = 0.5 ** ((step.start - at) / 30), had[user[at]]
            shares[item[at]] += weight * (item[at] not in own)
            follows[own[-1:], item[at]] += weight
            own.append(item[at])
        for own in (had[one] for one in user[step.events]):
            scores = shares / shares.sum() + 0.03 * follows[own[-1]]
            scores[own] = -1
            assert next(lists).tolist() == np.argsort(-scores)[:5].tolist()


def test_slates_are_ranked_with_their_numbers_before_their_clicks_are_known():
    log = news().with_columns(user=pl.int_range(3000) % 400)
    replay, spy = replayed(log, slates_of(log, lead=5), step=10)
    assert replay.measure(spy)["slate_mrr"].value == 1
    ranked = [each for each in spy.asked if isinstance(each[2], frozenset)]
    assert len(ranked) > 500
    for at, latest, slates in ranked:
        assert latest < at
        assert not slates or log["time"][int(max(slates))] <= latest
    assert ranked[-1][2]


def test_impressions_are_cut_in_time_and_give_no_held_out_click_away():
    log = news(300).drop("device").with_columns(user=pl.int_range(300))
    train, test = thali.split(thali.read_events(log), split="time")
    earlier, later = cut_impressions(slates_of(log, lead=5), train, test)
    assert (len(earlier), len(later)) == (3 * 240, 3 * 55)  # five lists were shown before the cut and clicked after it
    with pytest.raises(thali.InputError, match="give away"):
        cut_impressions(read_impressions(slates_of(log)), *thali.split(thali.read_events(log), split="random")[::-1])


@pytest.mark.parametrize("form", ["no clicked column", "rows of the log"])
def test_clicks_are_found_in_the_log(form):
    log = news(1000)
    shown = slates_of(log, lead=1).drop("clicked", "price")
    if form == "rows of the log":
        log = pl.concat(
            [log.with_columns(event=pl.lit("click")), shown.drop("impression").with_columns(event=pl.lit("impression"))]
        )
    slates = replayed(log, shown if form == "no clicked column" else None, step=1)[0]._slates
    item = np.array(slates.items.ids)[slates.pairs()[1]]
    assert len(slates) > 150
    assert slates.measure(item)["slate_mrr"].value > 0.99
    assert slates.measure(np.zeros(len(item)))["slate_mrr"].value == pytest.approx(11 / 18, abs=0.09)


@pytest.mark.slow
def test_the_report_and_evaluate_agree_on_a_replay_with_slates(tmp_path):
    log = news(1200)
    shown = slates_of(log)
    train, test = thali.split(thali.read_events(log, context=["device"]), split="time", test_size=0.06)
    model = thali.EventModel().fit(train, impressions=shown.filter(pl.col("time") <= train.time.max()))
    thali.report.write(model, tmp_path / "page.html", test=test, impressions=shown)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    results = thali.evaluate(model, train, test=test, split="replay", impressions=shown)
    for _, _, value, error in results.filter(pl.col("metric").is_in(["ndcg@10", "slate_mrr"])).rows():
        assert f"<td>{value:.4f}" + (f" ± {error:#.2g}" if error else "") in page
    assert results.filter(model="EventModel", metric="slate_mrr")["value"][0] > 0.9
    assert results.filter(metric="ndcg@10 vs EventModel, never updated")["value"][0] > 0.1
