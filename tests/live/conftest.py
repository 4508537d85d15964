import datetime
import shutil
import time
import uuid
from urllib.parse import quote

import polars as pl
import pytest

import thali
from tests.conftest import PASSWORD
from thali.data import samples
from thali.live.jobs import Job


@pytest.fixture(scope="session")
def log():
    """Made-up orders that end a day ago."""
    end = datetime.datetime.now(datetime.UTC).replace(tzinfo=None, microsecond=0) - datetime.timedelta(1)
    return samples.made_up_events(60).with_columns(time=pl.col("time") - pl.col("time").max() + end)


@pytest.fixture(scope="session")
def model_file(log, tmp_path_factory):
    path = tmp_path_factory.mktemp("fitted") / "shop.thali"
    thali.EventModel(n_jobs=1).fit(log, item_features=samples.made_up_products()).save(path)
    return path


@pytest.fixture
def path(model_file, tmp_path):
    return shutil.copy(model_file, tmp_path / "shop.thali")


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/shop.db"


@pytest.fixture
def postgres_url(postgres):
    """A new, empty database."""
    psycopg = pytest.importorskip("psycopg")
    url, name = postgres.format(f":{quote(PASSWORD, safe='')}"), f"store_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{url.rpartition('/')[0]}/{name}"


@pytest.fixture
def store(request):
    return request.getfixturevalue(getattr(request, "param", "sqlite_url"))


on_both = pytest.mark.parametrize(
    "store", ["sqlite_url", pytest.param("postgres_url", marks=pytest.mark.postgres)], indirect=True
)


@pytest.fixture
def opened(path, store):
    """Open the model and its store again, as another worker would. Unless asked, no thread works between calls."""
    lives = []

    def opened(**options):
        lives.append(thali.Live(path, store=store, **{"background": False} | options))
        return lives[-1]

    yield opened
    for each in lives:
        each.close()


@pytest.fixture
def live(opened):
    return opened()


@pytest.fixture(autouse=True)
def jobs_in_this_process(request, monkeypatch):
    """Starting a process takes seconds, so only the slow tests do."""

    def run(job, kept, database, *_):
        try:
            job.do(kept, database)
        except (ValueError, OSError) as error:
            return str(error)

    if request.node.get_closest_marker("slow") is None:
        monkeypatch.setattr(Job, "run", run)


def items_of(model, user):
    """The items of a user's events in a model's own history, sorted."""
    frame = model._events().to_frame()
    return sorted(frame.filter(pl.col("user").cast(pl.String) == user)["item"])


def bought(user, *items, **fields):
    return [{"user": user, "item": item, **fields} for item in items]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
