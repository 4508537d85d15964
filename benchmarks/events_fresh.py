"""EventModel on a moving log: replays beside fading counts, slates, position bias, and the cost of an update."""

import os
import time
from collections import defaultdict
from functools import partial
from itertools import pairwise, product

import numpy as np
import polars as pl

import thali
from benchmarks import event_logs, events
from benchmarks.common import clock, data_path, main, show
from benchmarks.event_rivals import Past, mrr, ndcg
from benchmarks.events import EARLIER, report
from benchmarks.events_scale import made_up_log

STEPS, ASKED = int(os.environ.get("STEPS", 300)), 12


def globo():
    return pl.read_parquet(data_path("globo/events.parquet")).select("user", "item", "time"), 0.6, 150


def ebnerd():
    return pl.read_parquet(data_path("ebnerd/history.parquet")).select("user", "item", "time").unique(), 0.7, 150


def deskdrop():
    log = pl.read_parquet(data_path("events/deskdrop.parquet")).select("user", "item", "time", "event")
    return log.unique(), 0.8, 40


def retail():
    split = event_logs.retail(False)
    return pl.concat(split).drop("step"), 0.85, 150


class FadingCounts:
    """Each item's fading share of first-time users, plus a little of what lately followed the user's last item."""

    def __init__(self, n_items, half_life, following):
        self.growth, self.following, self.weight = 2 ** (1 / half_life), following, 1.0
        self.counts, self.after = np.zeros(n_items), defaultdict(lambda: defaultdict(float))
        self.had, self.last = defaultdict(set), {}

    def add(self, users, items):
        for user, item in zip(users, items, strict=True):
            self.weight *= self.growth
            if item not in self.had[user]:
                self.counts[item] += self.weight
                if user in self.last:
                    self.after[self.last[user]][item] += self.weight
            self.had[user].add(item)
            self.last[user] = item
            if self.weight > 1e100:
                self.counts /= self.weight
                for row in self.after.values():
                    row.update({key: value / self.weight for key, value in row.items()})
                self.weight = 1.0

    def best(self, user):
        scores = self.counts / self.counts.sum()
        for item, count in self.after[self.last.get(user)].items():
            scores[item] += self.following * count / self.weight
        scores[list(self.had[user])] = -1
        best = np.argpartition(-scores, 10)[:10]
        return best[np.argsort(-scores[best])].tolist()


class Stream:
    """A log cut into a past and steps. Each step asks for the first new item of some users who act in it."""

    def __init__(self, log, share, size, earlier):
        log = log.sort("time", "user", "item")
        log = log.with_columns(item=pl.col("item").rank("dense").cast(pl.Int64) - 1)
        log = log.with_columns(is_new=pl.struct("user", "item").is_first_distinct())
        start = int(share * len(log)) - earlier * STEPS * size
        ends = log["time"].search_sorted(log["time"].gather(start + size * np.arange(STEPS + 1))).unique().sort()
        self.past, self.n_items = log.head(ends[0]).drop("is_new"), log["item"].max() + 1
        self.steps = [log[first:stop] for first, stop in pairwise(ends)]
        firsts = [step.filter("is_new").unique("user", keep="first", maintain_order=True) for step in self.steps]
        self.cases = [rows.sample(min(ASKED, len(rows)), seed=0).select("user", "item") for rows in firsts]
        self.steps = [step.drop("is_new") for step in self.steps]

    def scores(self, ask, add):
        lists = []
        for step, cases in zip(self.steps, self.cases, strict=True):
            lists += ask(cases["user"].to_list())
            add(step)
        return ndcg(lists, [[item] for cases in self.cases for item in cases["item"]])

    def of_counts(self, half_life, following):
        rival = FadingCounts(self.n_items, half_life, following)
        earlier, recent = self.past[: -40 * half_life], self.past[-40 * half_life :]
        rival.had.update({user: set(items) for user, items in earlier.group_by("user").agg("item").iter_rows()})
        rival.add(recent["user"], recent["item"])
        return self.scores(
            lambda users: list(map(rival.best, users)), lambda step: rival.add(step["user"], step["item"])
        )

    def of_model(self, model, *, updates=True):
        models = [model]

        def ask(users):
            lists = models[0].recommend(users, repeats="never").group_by("user").agg("item")
            return list(map(dict(lists.iter_rows()).get, users))

        return self.scores(ask, lambda step: models.__setitem__(0, models[0].updated(step) if updates else models[0]))


def replay(*names):
    """NDCG@10 of each user's first new item. The rival is tuned on the steps before."""
    for load in names or (globo, ebnerd, deskdrop, retail):
        log = load()
        stream, earlier = Stream(*log, EARLIER), Stream(*log, True)
        choices = product([25, 50, 150, 700, 3000], [0.003, 0.03])
        best = max(choices, key=lambda settings: earlier.of_counts(*settings).mean())
        model = thali.EventModel().fit(stream.past)
        stale = stream.of_model(model, updates=False).mean()
        report(f"{load.__name__}: replay", stream.of_model(model), stream.of_counts(*best), stale=stale, settings=best)


def slates():
    """EB-NeRD's second week in steps of ten minutes: the MRR of each slate's first click."""
    shown = pl.read_parquet(data_path("ebnerd/impressions.parquet"))
    shown = shown.select("impression", "user", "time", "item", "clicked", "split").sort("time", "impression")
    history = pl.read_parquet(data_path("ebnerd/history.parquet")).filter(split="train")
    is_past = pl.col("split") == "train"
    if EARLIER:
        shown = shown.filter(is_past)
        is_past = pl.col("time") < shown["time"].quantile(0.75)
    past, future = (shown.filter(side).drop("split") for side in (is_past, ~is_past))

    def clicks(rows):
        return rows.filter(pl.col("clicked") > 0).select("user", "item", "time")

    model = thali.EventModel().fit(pl.concat([history.select("user", "item", "time"), clicks(past)]), impressions=past)
    ranks, chances, count = [], 0.0, 0
    for step in future.with_columns(step=pl.col("time").dt.truncate("10m")).partition_by("step", include_key=False):
        for slate in step.filter(pl.col("impression").hash(0) % 3 == 0).partition_by("impression"):
            ranked = model.rank(slate["user"][0], slate["item"], at=slate["time"][0])
            ranks.append(1 / (1 + ranked["item"].is_in(clicks(slate)["item"].to_list()).arg_max()))
            chances, count = chances + ranked["probability"].sum(), count + slate["clicked"].sum()
        model = model.updated(clicks(step), impressions=step)
    report("ebnerd: slates, MRR", np.array(ranks), expected_over_clicks=chances / count)


def biased_log(seed, bias, n_items=60, n_lists=20_000):
    """Made-up slates that an old, poor ranking fills. Return the impressions, and each item's true click rate."""
    rng = np.random.default_rng(seed)
    rates, favour = rng.uniform(0.03, 0.4, n_items), rng.normal(size=n_items)
    items = np.argsort(rng.random((n_lists, n_items)))[:, :8]
    items = np.take_along_axis(items, np.argsort(-favour[items] + rng.normal(0, 0.7, items.shape)), 1)
    clicked = rng.random(items.shape) < rates[items] * np.arange(1.0, 9) ** -bias
    lists = np.arange(n_lists).repeat(8)
    columns = {
        "impression": lists,
        "user": rng.integers(2000, size=n_lists)[lists],
        "time": 1_780_000_000 + 120 * lists,
    }
    return pl.DataFrame(
        columns | {"item": items.ravel(), "slot": np.tile(range(1, 9), n_lists), "clicked": clicked.ravel()}
    ), rates


def position_bias():
    """The rank correlation of `rank`'s order with the true one."""
    from scipy.stats import spearmanr

    for bias, has_slots in ((0, True), (1, True), (1, False)):
        found = []
        for seed in range(2):
            shown, rates = biased_log(seed, bias)
            log = shown.filter("clicked").select("user", "item", "time")
            model = thali.EventModel().fit(log, impressions=shown if has_slots else shown.drop("slot"))
            for user in (None, *range(10)):
                found.append(spearmanr(model.rank(user, range(len(rates))).sort("item")["probability"], rates)[0])
        show(f"attention falls as slot^-{bias}, {'with' if has_slots else 'without'} slots", correlation=np.mean(found))


def week():
    """A model that took in the last week day by day, over one that was fitted on it."""
    for name in ("retail", "supermarket"):
        past = Past(event_logs.LOGS[name](EARLIER))
        log = past.split.past.drop("step")
        is_old = pl.col("time") < log["time"].max() - pl.duration(days=7)
        updated = thali.EventModel().fit(log.filter(is_old))
        for day in (
            log.filter(~is_old)
            .with_columns(day=pl.col("time").dt.date())
            .sort("day")
            .partition_by("day", include_key=False)
        ):
            updated = updated.updated(day)
        figures = []
        for model in (updated, thali.EventModel().fit(log)):
            asked = zip(past.users[past.cart.users].tolist(), past.cart.given, strict=True)
            carts = [model.recommend(user, cart=cart, n=20)["item"].to_list() for user, cart in asked]
            following = ndcg(events.user_lists(model, past, past.next)[0], past.next.wanted)
            new = ndcg(events.user_lists(model, past, past.new, repeats="never")[0], past.new.wanted)
            figures.append({"next basket": following, "new items": new, "cart": mrr(carts, past.cart.wanted)})
        for question in figures[0]:
            report(f"{name}: {question}, updated over refit", *(each[question] for each in figures))


def speed():
    """Made-up events, with one in five from a new user."""
    for count in (200_000, 2_000_000):
        log = made_up_log(count + 105_000, 50_000).sort("time")
        model, later = thali.EventModel().fit(log.head(count)), log.tail(105_000)
        later = later.with_columns(
            user=pl.when(pl.int_range(pl.len()) % 5 == 0).then(10**8 + pl.int_range(pl.len())).otherwise("user")
        )
        user, items = log["user"][0], list(model.items_[:100])
        one_list, ranking = (
            clock(query, 50)[1] for query in (partial(model.recommend, user), partial(model.rank, user, items))
        )
        figures = []
        for batches in ([[row] for row in later.head(5000).to_dicts()], list(later.tail(100_000).iter_slices(1000))):
            start = time.perf_counter()
            for batch in batches:
                model = model.updated(batch)
            figures.append((time.perf_counter() - start) / len(batches))
        timings = {"one_event_ms": figures[0] * 1e3, "events_a_second": round(1000 / figures[1])}
        show(f"{count:,} events, {len(model.items_):,} items", **timings, list_ms=one_list * 1e3, rank_ms=ranking * 1e3)


if __name__ == "__main__":
    main(replay, slates, position_bias, week, speed)
