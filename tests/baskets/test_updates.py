"""`BasketModel.updated`."""

import datetime

import numpy as np
import polars as pl
import pytest

import thali
from tests.baskets import shops

pytestmark = pytest.mark.filterwarnings("error")

START, COUNT = datetime.datetime(2026, 1, 1), 3000


def dated(lines):
    return lines.with_columns(time=START + pl.duration(minutes=61 * pl.col("order")))


def batch(baskets, first=COUNT):
    lines = [(first + at, item) for at, basket in enumerate(baskets) for item in basket]
    return dated(pl.DataFrame(lines, ["order", "item"], orient="row"))


def pair_counts(model):
    return model.together(n=1000).select("item", "partner", "baskets", "lift").sort("item", "partner")


@pytest.fixture(scope="module")
def lines():
    return dated(shops.orders(COUNT))


@pytest.fixture(scope="module")
def model(lines):
    return thali.BasketModel().fit(lines)


def test_many_updates_count_as_one_fit_does(lines, model):
    grown = thali.BasketModel().fit(lines.filter(pl.col("order") < 2400, pl.col("order") % 7 > 0))
    for first in range(0, COUNT, 600):  # most of these were seen, and some are late
        grown = grown.updated(lines.filter(pl.col("order").is_between(first, first + 599)))
    assert pair_counts(grown).equals(pair_counts(model))
    order = np.argsort(grown.items_)
    assert np.corrcoef(grown._record.counts.recent[order], model._record.counts.recent)[0, 1] > 0.98


def test_a_new_item_and_its_partner_lead_each_other_at_once(model, tmp_path):
    before = model.complete([7])
    model.updated(batch([[7, 9000, 8 * (at % 40)] for at in range(150)])).save(tmp_path / "model.thali")
    later = thali.load(tmp_path / "model.thali")
    for one, other in ((7, 9000), (9000, 7)):
        assert later.complete([one])["item"][0] == later.complements(one)["item"][0] == other
        assert later.together(one).select("partner", "baskets").row(0) == (other, 150)
    assert 9000 in later.complete([7, 16, 100], n=3)["item"]
    assert later.items_ == (*model.items_, 9000)
    assert later.complete([9000], n=1000, diversity=0.3)["probability"].sum() == pytest.approx(1, abs=1e-4)
    assert len(later.marginals()) == len(later.item_vectors()) == len(later.items_)
    assert model.complete([7]).equals(before)


@pytest.mark.parametrize("columns", [["order", "item"], ["order", "item", "time"]])
def test_a_basket_that_comes_again_counts_once(model, columns):
    new = batch([[1, 300], [1, 300], [2, 300]]).select(columns)
    once = model.updated(new)
    assert pair_counts(once.updated(new)).equals(pair_counts(once))
    assert pair_counts(once.updated(new.with_columns(pl.col("order").cast(str)))).equals(pair_counts(once))
    with pytest.warns(thali.DataWarning, match="Left out 1 basket that came before with other items"):
        assert pair_counts(once.updated(batch([[1, 300, 5]]).select(columns))).equals(pair_counts(once))


def test_baskets_count_if_nothing_shows_them_to_be_the_same(model):
    renumbered = batch([[1, 9000]] * 5).with_columns(pl.col("order") - COUNT)
    later = model.updated(renumbered).updated([[1, 9000]]).updated([[1, 9000]])
    assert later.together(9000)["baskets"].to_list() == [7]


def test_an_empty_day_changes_nothing_and_ids_keep_their_type(lines, model):
    assert model.updated(lines.clear()).complete([7]).equals(model.complete([7]))
    assert model.updated([["7", "9000"]]).items_ == (*model.items_, 9000)
    with pytest.raises(thali.InputError, match="gift"):
        model.updated([["7", "gift"]])


def test_a_stray_date_or_a_backfill_hardly_moves_what_sells_now(model):
    def rise(later):
        return later._record.counts.recent[7] - model._record.counts.recent[7]

    today = batch([[7, 8]] * 30)
    after_a_stray_date = model.updated(batch([[1, 2]], first=50 * COUNT)).updated(today)
    backfill = today.with_columns(pl.col("time") - datetime.timedelta(days=100))
    assert rise(after_a_stray_date) == pytest.approx(rise(model.updated(today)), rel=0.02)
    assert rise(model.updated(backfill)) < rise(model.updated(today)) / 10
