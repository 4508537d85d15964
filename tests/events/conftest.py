"""Made-up logs with planted structure, and models of them."""

import datetime

import numpy as np
import polars as pl
import pytest

import thali
from thali.engine.candidates import Candidates
from thali.engine.family import feature_values
from thali.numerics.rows import Rows

START = datetime.datetime(2026, 1, 1)


def made_up_shop(n_users=160, days=187, seed=0):
    """Four tribes, each with an aisle of 15 items. Everyone has two staples; chips go with salsa; a fad ends the log.

    Every fourth user leaves after 80 days.
    """
    rng, rows = np.random.default_rng(seed), []
    for user in range(n_users):
        aisle = [f"item {15 * (user % 4) + at}" for at in range(15)]
        staples, day = rng.choice(aisle, 2, replace=False), rng.uniform(0, 20)
        while day < (80 if user % 16 < 4 else days):
            items = {*staples[rng.random(2) < 0.7], rng.choice(aisle), f"rare {rng.integers(60)}"}
            items |= {"chips", "salsa"} if rng.random() < 0.08 else set()
            items |= {f"fad {int(day // 25)}"} if rng.random() < 0.3 else set()
            basket = f"order {len(rows)}"
            rows += [(f"user {user}", str(item), START + datetime.timedelta(day), basket) for item in sorted(items)]
            day += rng.gamma(4, 5)
    return pl.DataFrame(rows, ["user", "item", "time", "basket"], orient="row")


def made_up_walks(n_users=500, length=8, seed=0):
    """Item i is followed by item i + 1 seven times in ten."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(n_users):
        item = rng.integers(100)
        for position in range(length):
            rows.append((user, int(item), position))
            item = (item + 1) % 100 if rng.random() < 0.7 else rng.integers(100)
    return pl.DataFrame(rows, ["user", "item", "position"], orient="row")


def features_of(model, user, **visit):
    """Return each feature's value for every item, for one user."""
    record = model._record
    requests = model._visit(**visit).requests(record.log, model._person(user))
    values = feature_values(record.engine.families, Candidates.given(requests, Rows.one(np.arange(record.log.n_items))))
    return dict(zip(record.engine.names, values.T, strict=True))


def chance(model, user, item, **options):
    return model.recommend(user, candidates=[item], **options)["probability"][0]


@pytest.fixture(scope="session")
def orders():
    log = made_up_shop()
    return pl.concat([log, log.filter(pl.col("item") == "item 3")[[0, -1]].with_columns(item=pl.lit("fluke"))])


@pytest.fixture(scope="session")
def products(orders):
    """The sold items, and two that only this table lists."""
    kinds = {item: item.split()[0] for item in orders["item"].unique().sort()}
    kinds |= {f"item {at}": f"aisle {at // 15}" for at in range(60)} | {"new 0": "aisle 0", "new 1": "aisle 1"}
    return pl.DataFrame({"item": list(kinds), "kind": list(kinds.values())})


@pytest.fixture(scope="session")
def store(orders, products):
    return thali.EventModel().fit(orders, item_features=products)


@pytest.fixture(scope="session")
def walks():
    return made_up_walks()


@pytest.fixture(scope="session")
def walker(walks):
    return thali.EventModel().fit(walks)
