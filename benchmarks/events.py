"""EventModel with default settings on real logs, beside simple rivals that were tuned on an earlier period."""

import os
from functools import cache

import numpy as np
import polars as pl

import thali
from benchmarks import event_logs
from benchmarks import event_rivals as rivals
from benchmarks.common import data_path, main, show
from benchmarks.event_rivals import Past, grid, lists_of, mrr, ndcg

EARLIER = bool(os.environ.get("EARLIER"))  # judge on the validation period, as all work on the model should

QUESTIONS = {
    "next": (ndcg, {}),
    "new": (ndcg, {"bar_had": True}),
    "cart": (mrr, {"bar_given": True}),
    "session": (mrr, {}),
}
OWN_RECENT = rivals.own_recent, grid(days=[7, 14, 30, 60, 90, 180, 365])
EASE_BY_TREND = rivals.ease_by_trend, grid(penalty=[200, 1000, 4000], days=[2, 7, 28], power=[0.5, 1])
EASE_BY_OWN = rivals.ease_by_own, grid(penalty=[200, 1000], floor=[0.002, 0.01], offset=[0.2, 1, 4])


@cache
def past_of(name, earlier):
    return Past(event_logs.LOGS[name](earlier))


def fitted(name):
    past = past_of(name, EARLIER)
    return thali.EventModel().fit(past.split.past.drop("step", strict=False)), past


def report(what, values, rival=None, **more):
    figures = {"value": values.mean(), "error": values.std() / len(values) ** 0.5, "cases": len(values)}
    if rival is not None:
        figures |= {"rival": rival.mean(), "ratio": values.mean() / rival.mean()}
    show(what, **figures, **more)


def tuned(name, question, rival, choices, most=None):
    """Choose a rival's settings on the earlier split, and return its figure for each case of the later one."""
    metric, bars = QUESTIONS[question]

    def figures(past, settings, most):
        cases = getattr(past, question).some(most)
        return metric(lists_of(rival(past, **settings), past, cases, **bars), cases.wanted)

    best = max(choices, key=lambda settings: figures(past_of(name, True), settings, 3000).mean())
    print(f"  {name}, {question}: {rival.__name__} with {best}")
    return figures(past_of(name, EARLIER), best, most)


def user_lists(model, past, cases, n=10, **options):
    """Return the cases' lists, and the sum of their probabilities."""
    lists = model.recommend(past.users[cases.users], n=n, **options)
    by_user = dict(lists.group_by("user").agg("item").iter_rows())
    return [by_user.get(user, []) for user in past.users[cases.users].tolist()], lists["probability"].sum()


def next_step(name, model, past, rival=None, **options):
    lists, expected = user_lists(model, past, past.next, **options)
    hits = sum(len(set(ours) & set(wanted)) for ours, wanted in zip(lists, past.next.wanted, strict=True))
    report(f"{name}: next, NDCG@10", ndcg(lists, past.next.wanted), rival, expected_over_hits=expected / hits)


def new_items(name, model, past, rival=None, n=10):
    lists, _ = user_lists(model, past, past.new, n, repeats="never")
    report(f"{name}: new items, NDCG@{n}", ndcg(lists, past.new.wanted, n), rival)


def carts(name, model, past):
    asked = zip(past.users[past.cart.users].tolist(), past.cart.given, strict=True)
    lists = [model.recommend(user, cart=cart, n=20)["item"].to_list() for user, cart in asked]
    report(f"{name}: cart, MRR@20", mrr(lists, past.cart.wanted), tuned(name, "cart", *EASE_BY_OWN))


def audiences(name, model, past, count=200):
    """Of the top 100 users who never had an item, count those who take it later, for some items that 20 or more do."""
    later = (
        past.split.new_items().filter(pl.col("item").is_in(past.items)).group_by("item").agg(pl.col("user").unique())
    )
    later = later.filter(pl.col("user").list.len() >= 20).sort("item")
    sizes = {"rows": np.bincount(past.user), "items": past.had.sum(axis=1)}
    hits = {"ours": [], "rows": [], "items": []}
    for item, takers in later.sample(min(count, len(later)), seed=0).iter_rows():
        hits["ours"].append(len(set(model.audience(item, n=100, repeats="never")["user"]) & set(takers)))
        is_new = past.had[:, [past.position[item]]].toarray()[:, 0] == 0
        for measure, size in sizes.items():
            hits[measure].append(np.isin(past.users[np.argsort(-size * is_new, kind="stable")[:100]], takers).sum())
    biggest = max((np.array(hits[measure]) for measure in sizes), key=np.mean)
    report(f"{name}: audience, hits in 100", np.array(hits["ours"]), biggest)


def shop(name):
    model, past = fitted(name)
    next_step(name, model, past, tuned(name, "next", *OWN_RECENT))
    new_items(name, model, past, tuned(name, "new", *EASE_BY_TREND))
    carts(name, model, past)
    audiences(name, model, past)


def retail():
    shop("retail")


def supermarket():
    shop("supermarket")


def deskdrop():
    model, past = fitted("deskdrop")
    new_items("deskdrop", model, past, tuned("deskdrop", "new", *EASE_BY_TREND))
    next_step("deskdrop", model, past, tuned("deskdrop", "next", *OWN_RECENT))


def tafeng():
    next_step("tafeng", *fitted("tafeng"), tuned("tafeng", "next", rivals.own_recent, grid(days=[None])))


def beauty():
    next_step("beauty", *fitted("beauty"), repeats="never")


def movielens():
    next_step("movielens-1m", *fitted("movielens-1m"), repeats="never")


def sports():
    next_step("sports", *fitted("sports"), repeats="never")


def diginetica(most=6000):
    model, past = fitted("diginetica")
    cases = past.session.some(most)
    ranks = mrr([model.recommend_for(clicks, n=20)["item"].to_list() for clicks in cases.given], cases.wanted)
    rules = tuned("diginetica", "session", rivals.sequential_rules, grid(fading=[0, 0.4, 0.7, 0.9]), most)
    report("diginetica: MRR@20", ranks, rules, recall=float((ranks > 0).mean()))


def gowalla():
    new_items("gowalla", *fitted("gowalla"), n=20)


def lastfm():
    rival = tuned("lastfm", "new", rivals.als, grid(factors=[32, 64], penalty=[10, 30, 100], alpha=[0.5, 1, 3]))
    new_items("lastfm", *fitted("lastfm"), rival)


def untimed():
    """Logs with no time, beside BasketModel with each user as a basket. A random fifth of the rows is held out."""

    def lines(path, count=None):
        rows = pl.read_csv(data_path(path), has_header=False, separator="\t", new_columns=["item"], infer_schema=False)
        rows = rows.head(count or len(rows)).with_row_index("user")
        return rows.with_columns(pl.col("item").str.extract_all(r"\d+")).explode("item", empty_as_null=False)

    films = pl.read_csv(data_path("movielens-100k/u.data.gz"), has_header=False, separator="\t")
    logs = {
        "groceries": lines("groceries/baskets.csv"),
        "baby registries, feeding": lines("baby-registries/1_100_100_100_feeding_regs.csv"),
        "Belgian retail, first 20,000": lines("belgian-retail/retail.dat.gz", 20_000),
        "MovieLens 100K": films.select(user=pl.nth(0), item=pl.nth(1)),
        "Last.fm, without plays": pl.read_parquet(data_path("events/lastfm-plays.parquet")).select("user", "item"),
    }
    for name, log in logs.items():
        past = Past(event_logs.at_random(log, EARLIER))
        own = dict(past.split.past.group_by("user").agg("item").iter_rows())
        theirs = thali.BasketModel().fit(thali.read_baskets(past.split.past, basket="user", item="item"))
        lists = theirs.complete_many([own[user] for user in past.users[past.new.users].tolist()])
        lists = lists.group_by("basket", maintain_order=True).agg(pl.col("item").cast(log["item"].dtype))
        model = thali.EventModel().fit(past.split.past)
        ours = model.recommend(past.users[past.new.users], repeats="never")
        ours = ours.group_by("user", maintain_order=True).agg(pl.col("item").cast(log["item"].dtype))
        report(f"{name}: NDCG@10", *(ndcg(each["item"].to_list(), past.new.wanted) for each in (ours, lists)))


if __name__ == "__main__":
    main(retail, supermarket, deskdrop, tafeng, beauty, movielens, sports, diginetica, gowalla, lastfm, untimed)
