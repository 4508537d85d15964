import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import thali
from thali.data import samples

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, which are not part of the project."""
    if not os.environ.get("THALI_DATA"):
        pytest.skip("THALI_DATA does not name a folder of real data")
    return Path(os.environ["THALI_DATA"])


@pytest.fixture
def write(tmp_path):
    """Write text or bytes to a file, and return its path."""

    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def shop():
    return thali.BasketModel().fit(samples.made_up_orders())


@pytest.fixture(scope="session")
def club():
    return thali.RatingModel().fit(samples.made_up_ratings(), item_features=samples.made_up_films())


@pytest.fixture(scope="session")
def friends():
    return thali.LinkModel().fit(thali.read_links(samples.made_up_friendships(), directed=False))


@pytest.fixture(scope="session")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)
