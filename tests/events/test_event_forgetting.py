"""`without`."""

import numpy as np
import polars as pl
import pytest

import thali
from tests.events.conftest import features_of
from thali.events.features.impressions import Impressions


@pytest.fixture(scope="module")
def visits(orders):
    """Zelda alone has two items, a town and a job."""
    end, log = orders["time"].max(), orders.head(1500).with_columns(town=pl.lit("Leeds"))
    own = [("zelda", item, end, "hers", "Hyrule") for item in ("secret one", "secret two", "chips")]
    return pl.concat([log, pl.DataFrame(own, log.schema, orient="row")])


@pytest.fixture(scope="module")
def keeper(visits):
    users = visits.select(pl.col("user").unique().sort())
    users = users.with_columns(job=pl.col("user").replace_strict({"zelda": "princess"}, default="cook"))
    shown = pl.DataFrame({"user": ["zelda", "user 5"], "item": ["secret three", "chips"], "time": visits["time"].max()})
    model = thali.EventModel().fit(thali.read_events(visits, context=["town"]), user_features=users, impressions=shown)
    return model.updated([{"user": "zelda", "item": "secret four", "town": "Kakariko"}])


def test_nothing_that_only_she_explains_is_left_in_the_file(keeper, tmp_path):
    keeper.save(tmp_path / "before")
    for name, model in (("after", keeper.without("zelda")), ("unlinked", keeper._unlinked(["zelda"]))):
        model.save(tmp_path / name)
        for word in (b"zelda", b"secret", b"Hyrule", b"Kakariko", b"princess"):
            assert word in (tmp_path / "before").read_bytes()
            assert word not in (tmp_path / name).read_bytes()
        assert thali.load(tmp_path / name)._record.family(Impressions).rows.person.tolist() == [
            keeper.users_.index("user 5")
        ]


def test_every_count_and_pair_is_as_if_she_had_never_come(visits, keeper):
    others = visits.filter(pl.col("user") != "zelda")
    left, never = keeper.without("zelda"), thali.EventModel().fit(thali.read_events(others, context=["town"]))
    assert (left.users_, left.items_) == (never.users_, never.items_)
    ours, theirs = (features_of(model, "user 5", cart=["chips"]) for model in (left, never))
    counted = (
        "co-occurrence: users",
        "co-occurrence: basket",
        "co-occurrence: next",
        "embeddings: taste all",
        "recent pairs",
    )
    for name in (name for name in theirs if name.startswith((*counted, "popularity: users", "habits: users"))):
        assert ours[name] == pytest.approx(theirs[name], abs=0.02), name  # her last event still dates the clock
    assert np.allclose(left.item_vectors()["vector"].to_numpy(), never.item_vectors()["vector"].to_numpy(), atol=1e-4)


def test_she_may_come_back_as_someone_new(keeper):
    for model in (keeper.without("zelda"), keeper._unlinked("zelda")):
        with pytest.raises(thali.UnknownIdError):
            model.recommend("zelda")
        assert model.updated([("zelda", "salsa")]).recommend("zelda", repeats="only")["item"].to_list() == ["salsa"]


def test_an_item_of_the_table_stays_and_a_model_that_has_forgotten_everyone_can_be_updated(orders, store):
    empty = store.without(store.users_)
    empty._check()
    assert empty.items_ == ()
    assert len(empty.rank(None, ["chips", "salsa"])) == 2
    assert len(empty.updated(orders.head(40)).recommend("user 0")) == 10
