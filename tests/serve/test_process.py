"""What only a real process shows: long requests, departures, signals and workers."""

import contextlib
import select
import shutil
import socket
import sys
import time
import uuid

import numpy as np
import psutil
import pytest

import thali
from tests.serve.servers import PATIENCE, Server, eventually
from thali.model.archive import read_archive, write_archive
from thali.serve.options import HEAD_SECONDS, MOST_HEAD_BYTES

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="It needs /proc and POSIX signals")]
SHOP = "https://shop.example"
URLS = [f"{SHOP}/products/{uuid.uuid5(uuid.NAMESPACE_URL, str(at))}" for at in range(1500)]
ENDLESS = {"/sample": {"n": 1000, "size": 1000, "given": URLS[:1]}}  # minutes of work


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rng, ids = np.random.default_rng(0), [*URLS, *map(str, range(100))]
    baskets = [[ids[at] for at in row] for row in rng.permuted(np.arange(4800) % len(ids)).reshape(-1, 4)]
    thali.baskets.FLID(epochs=1, n_dimensions=8).fit([sorted(set(basket)) for basket in baskets]).save(
        (folder := tmp_path_factory.mktemp("served")) / "wide.thali"
    )
    return folder


@pytest.fixture(scope="module")
def server(folder):
    flags = "--budget", "inf", "--access-log", "--allow-origin", f"{SHOP}/"
    with Server(folder / "wide.thali", *flags, token="secret") as server:
        yield server


def has_answered(connection):
    return bool(select.select([connection], [], [], 0)[0])


def status(connection):
    with connection:
        return int(connection.recv(100).split()[1])


def test_an_unknown_url_gets_its_close_match(server):
    response = server.client.post("/similar", json={"item": URLS[7][:-1]})
    assert response.status_code == 404
    assert URLS[7] in response.json()["detail"][0]["msg"]
    assert server.client.post("/similar", json={"item": "x" * 900_000}).status_code == 404


@pytest.mark.parametrize("route", ENDLESS)
def test_long_requests_starve_nobody_and_end_with_their_clients(server, route):
    connections = [server.begin(route, ENDLESS[route]) for _ in range(4)]
    for name, body, rows in [
        ("/complete", {"basket": URLS[:2]}, 10),
        ("/complete_many", {"baskets": [URLS[:2]] * 3}, 30),
        ("/complete_many", {"baskets": [URLS[:2]] * 300}, 3000),
        ("/sample", {"n": 2}, 2),
    ]:
        assert len(server.client.post(name, json=body).json()["results"]) == rows
    assert not any(map(has_answered, connections))
    for connection in connections:
        connection.close()
    eventually(lambda: server.count(route, 499) == len(connections))  # counted when the thread has stopped


def test_a_long_queue_is_turned_away(server):
    before = server.count("/sample", 499)
    connections = [server.begin("/sample", ENDLESS["/sample"]) for _ in range(40)]
    eventually(lambda: sum(map(has_answered, connections)) >= 7)
    refused = [connection for connection in connections if has_answered(connection)]
    assert set(map(status, refused)) == {503}
    for connection in connections:
        connection.close()
    eventually(lambda: server.count("/sample", 499) + server.count("/sample", 503) == before + 40)


def test_a_body_is_json_whatever_it_is_called(server):
    for headers in {}, {"Content-Type": "application/x-www-form-urlencoded"}:
        response = server.client.post("/complete", content=b'{"basket": [], "n": 2}', headers=headers)
        assert len(response.json()["results"]) == 2


def connect(server, start):
    connection = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
    connection.sendall(start)
    return connection


def test_headers_have_a_limit(server):
    start = b"GET /health HTTP/1.1\r\nHost: localhost\r\n"
    filler = b"X: " + b"x" * (MOST_HEAD_BYTES - len(start) - 7) + b"\r\n\r\n"
    assert status(connect(server, start + filler)) == 200
    assert status(connect(server, start + b"X" + filler)) == 431
    assert status(connect(server, start + b"X: y\r\n" * 11_000)) == 431
    assert status(connect(server, b"GET /" + b"x" * MOST_HEAD_BYTES)) == 431
    chunked = b"Authorization: Bearer secret\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n"
    assert status(connect(server, start + chunked + b"X: " + b"x" * 2 * MOST_HEAD_BYTES)) == 431


def test_a_connection_that_never_finishes_its_headers_is_closed(server):
    whole = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
    silent, half, idle, trickling = (connect(server, start) for start in (b"", whole[:20], whole, whole))
    busy = server.begin("/complete", {"basket": []}, withheld=1)
    deadline = time.monotonic() + HEAD_SECONDS + PATIENCE
    with contextlib.suppress(ConnectionError):
        while time.monotonic() < deadline:
            trickling.sendall(b"\r\n")
            time.sleep(0.2)
    assert time.monotonic() < deadline
    for connection in silent, half, idle:
        with connection:
            while connection.recv(1000):
                pass
    busy.sendall(b"}")
    assert status(busy) == 200


def test_head_asks_after_health(server):
    response = server.client.head("/health")
    assert (response.status_code, response.content) == (200, b"")


def test_only_the_allowed_origin_may_call_and_its_preflight_needs_no_token(server):
    def asked(method, origin, **headers):
        return server.client.request(method, "/complete", headers={"Origin": origin, "Authorization": ""} | headers)

    preflight = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,content-type",
    }
    for response, code in (asked("OPTIONS", SHOP, **preflight), 200), (asked("POST", SHOP), 401):
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (code, SHOP)
    refused = asked("OPTIONS", "https://other.example", **preflight)
    assert "access-control-allow-origin" not in refused.headers
    assert "--allow-origin" in refused.json()["detail"][0]["msg"]


def test_metrics_and_the_log_count_requests_and_quote_nobody(server):
    server.client.get("/items?q=private")
    server.client.get("/no%0Aroute", headers={"X-Forwarded-For": "any text"})
    assert server.count("/items", 200) == server.count("other", 404) == 1
    assert "thali_model_generation 1.0" in server.client.get("/metrics").text
    assert "127.0.0.1 GET /items 200 " in server.logged
    assert "any%20text GET /no%0Aroute 404 " in server.logged
    assert "private" not in server.logged


@pytest.mark.parametrize("workers", ["1", "2"])
def test_sigterm_finishes_what_is_short_and_drops_the_rest(folder, workers):
    (path := folder / f"{workers}.thali").hardlink_to(folder / "wide.thali")
    with Server(path, "--budget", "inf", "--workers", workers) as server:
        family = psutil.Process(server.process.pid).children()
        short, stuck = (server.begin("/complete", {"basket": []}, withheld=1) for _ in range(2))
        endless = server.begin("/sample", ENDLESS["/sample"])
        for _ in range(5):
            server.client.get("/health")
        server.process.terminate()
        eventually(lambda: not is_listening(server))
        short.sendall(b"}")
        assert server.process.wait(10) == 143
        assert list(map(status, (short, stuck, endless))) == [200, 503, 503]
    eventually(lambda: not any(map(is_running, family)))
    assert not list(folder.glob("thali-serve-*"))


def is_listening(server):
    return any(each.status == "LISTEN" and each.laddr.port == server.port for each in psutil.net_connections())


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def save_large(first, path):
    """Save a model whose best item is `first`, in a file that is large enough to be mapped."""
    thali.baskets.Modular().fit([[first], [first, "other"]]).save(path)
    write_archive(path, read_archive(path) | {"ballast": np.zeros(70_000_000, np.uint8)})


def test_workers_share_one_mapping_and_follow_the_file_together(tmp_path):
    save_large("old", path := tmp_path / "model.thali")
    save_large("new", tmp_path / "new.thali")
    with Server(path, "--workers", "2") as server:
        parent = psutil.Process(server.process.pid)

        def workers():
            """Each worker that maps a model, with the files that it maps."""
            running = filter(is_running, parent.children())
            maps = {each: {part.path for part in each.memory_maps() if ".thali" in part.path} for each in running}
            return {worker: paths for worker, paths in maps.items() if paths}

        def states():
            """Ask each worker in turn, by pausing the other."""
            found = []
            for paused in workers():
                paused.suspend()
                eventually(lambda paused=paused: paused.status() == psutil.STATUS_STOPPED)
                try:
                    best = server.client.post("/complete", json={"basket": []}).json()["results"][0]["item"]
                    health = server.client.get("/health").json()
                finally:
                    paused.resume()
                found.append((best, health["generation"], "model.thali is damaged" in str(health["problem"])))
            return found

        server.client.headers["Connection"] = "close"
        first, second = workers().values()
        assert first == second != {str(path)}
        assert states() == [("old", 1, False)] * 2
        assert server.count("/complete", 200) == 2

        content = (tmp_path / "new.thali").read_bytes()
        path.write_bytes(content[:1000])  # in place, as `cp` does
        eventually(lambda: "keeping the old model" in server.said)
        for folder in tmp_path.glob("thali-serve-*"):  # as systemd does to old temporary files
            shutil.rmtree(folder)
        next(iter(workers())).kill()
        eventually(lambda: "Starting another" in server.said and len(workers()) == 2)
        eventually(lambda: states() == [("old", 1, True)] * 2)

        assert server.count("/complete", 200) >= 4
        for folder in tmp_path.glob("thali-serve-*"):
            shutil.rmtree(folder)
        path.write_bytes(content)
        eventually(lambda: "Now serving" in server.said)
        assert [(best, problem) for best, _, problem in states()] == [("new", False)] * 2

        orphans = list(workers())
        parent.kill()
        eventually(lambda: not any(map(is_running, orphans)))
        assert not list(tmp_path.glob("thali-serve-*"))
