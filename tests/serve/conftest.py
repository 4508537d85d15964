import datetime

import polars as pl
import pytest

import thali
from thali.data import samples


@pytest.fixture(scope="session")
def shop_file(tmp_path_factory):
    """The bytes of a model of made-up purchases that end now."""
    now = datetime.datetime.now(datetime.UTC).replace(tzinfo=None)
    log = samples.made_up_events(60).with_columns(time=pl.col("time") - pl.col("time").max() + now)
    path = tmp_path_factory.mktemp("shop") / "shop.thali"
    thali.EventModel().fit(log, item_features=samples.made_up_products()).save(path)
    return path.read_bytes()


@pytest.fixture
def shop_path(tmp_path, shop_file):
    (path := tmp_path / "shop.thali").write_bytes(shop_file)
    return path
