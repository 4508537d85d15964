import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

import thali
from thali.data import samples

PASSWORD = "kumquat@7/zebra"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Mark the tests whose fixtures need something heavy, so that `make test-quick` can leave them out."""
    for item in items:
        for fixture in {"browser", "postgres", "real_data"}.intersection(item.fixturenames):
            item.add_marker(fixture)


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


@pytest.fixture(scope="session")
def postgres():
    """A real server on loopback. It yields a URL with `{}` for the password."""
    pytest.importorskip("adbc_driver_postgresql")
    if not (initdb := shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)):
        pytest.skip("PostgreSQL is not installed")
    owner = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=owner, check=True, stdout=subprocess.DEVNULL, timeout=120)

        Path(folder, "password").write_text(PASSWORD)
        for path in (folder, Path(folder, "password")) if owner else ():
            shutil.chown(path, owner)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        run("initdb", "--username=shop", "--pwfile=password", "--auth=scram-sha-256", "--no-sync", "--locale=C")
        run("pg_ctl", "start", "--wait", "--log=log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F")
        try:
            yield f"postgresql://shop{{}}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
