"""The routes of a server with a store, in this process."""

import asyncio
import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

import thali
from thali.live import StoreError
from thali.live.database import Database
from thali.live.limits import MOST_FROM_SENDER, MOST_IN_REQUEST
from thali.serve.app import create_app
from thali.serve.intake import GroupCommit
from thali.serve.options import Options
from thali.serve.stored import Stored
from thali.serve.work import Lanes

pytestmark = pytest.mark.filterwarnings("ignore::thali.DataWarning")
MAIN, PUBLIC, SITE = {"Authorization": "Bearer main"}, {"Authorization": "Bearer public"}, "https://shop.example"
TOKENS = {"token": "main", "events_token": "public"}
WRITES = {
    "/events": {"events": [{"user": "zed", "item": "tea"}]},
    "/put_items": {"rows": [{"item": "tea", "in_stock": False}]},
    "/put_users": {"rows": [{"user": "ann", "tier": "gold"}]},
    "/merge_users": {"source": "zed", "target": "ann"},
    "/forget": {"users": ["ann"]},
    "/refit": {},
    "/rollback": {},
    "/experiments": {"name": "test", "variants": {"a": {}, "b": {"boost": "margin"}}},
    "/experiments/test/stop": {},
}


@pytest.fixture
def serve(shop_path):
    with closing(Stored()) as source:
        source.live = thali.Live(shop_path, store=f"sqlite:///{shop_path.with_suffix('.db')}", background=False)
        yield lambda **options: TestClient(create_app(source, Options(**options)), "http://localhost")


def had(client, user):
    """What the model knows that a user bought, or None for a stranger."""
    response = client.post("/recommend", json={"users": user, "repeats": "only", "n": 100, "log": False}, headers=MAIN)
    return None if response.status_code == 404 else {row["item"] for row in response.json()["results"]}


def fault(response):
    return response.status_code, response.json()["detail"][0]["loc"]


def test_an_event_counts_once_and_the_next_list_knows_it(serve):
    client = serve()
    body = {"events": [{"id": "1", "user": "zed", "item": "tea"}, {"user": "zed", "event": "page"}]}
    assert had(client, "zed") is None
    assert client.post("/events", json=body).json() == {"accepted": 1, "duplicates": 0, "ignored": 1}
    assert client.post("/events", json=body).json() == {"accepted": 0, "duplicates": 1, "ignored": 1}
    assert had(client, "zed") == {"tea"}


def test_a_bad_batch_is_refused_whole_with_its_place(serve, write):
    client, good = serve(), {"user": "zed", "item": "tea"}
    refused = client.post("/events", json={"events": [good, good | {"time": "soon"}]})
    assert fault(refused) == (422, ["body", "events", 1, "time"])
    assert fault(client.post("/events", json={"events": [good] * (MOST_IN_REQUEST + 1)})) == (422, ["body", "events"])
    path = str(write("user,item\nzed,tea\n"))
    for route, body in [
        *[("/events", path), ("/events", {"events": path}), ("/events", [path]), ("/events", 7)],
        *[("/events", {}), ("/events", {"events": [good], "sent": 1})],
        *[("/put_items", {"rows": path}), ("/put_users", {"rows": [path]}), ("/put_items", path)],
        ("/experiments", {"name": "test", "variants": {"a": {}, "b": {"exclude_pairs": path}}}),
        ("/page", {"user": "ann", "rows": [{"query": "recommend", "history": path}]}),
        ("/page", {"user": "ann", "rows": [{"query": "recommend", "cluster": "local"}]}),
        ("/page", {"user": "ann", "rows": [{"query": "without"}]}),
    ]:
        assert client.post(route, json=body).status_code == 422, body
    for content in b"{", b'{"user": "\\ud800", "item": "tea"}', b"[" * 100_000:
        refused = client.post("/events", content=content, headers={"Content-Type": "application/json"})
        assert fault(refused) == (422, ["body"])
    assert had(client, "zed") is None


def test_stock_merges_and_forgetting_hold_at_once(serve):
    client = serve()

    def on_sale():
        results = client.post("/trending", json={"where": {"in_stock": True}, "n": 100}).json()["results"]
        return {row["item"] for row in results}

    gone = min(before := on_sale())
    assert client.post("/put_items", json={"rows": [{"item": gone, "in_stock": False}]}).json()["rows"] == 1
    assert on_sale() == before - {gone}
    new = min(before - had(client, "ann"))
    client.post("/events", json={"events": [{"user": "visitor-9", "item": new}]})
    assert client.post("/merge_users", json={"source": "visitor-9", "target": "ann"}).json()["merged"] == 1
    assert new in had(client, "ann")
    assert client.post("/forget", json={"users": ["ann"]}).status_code == 200
    assert had(client, "ann") is had(client, "visitor-9") is None


def test_with_no_token_no_other_sites_page_can_write(serve):
    client = serve(origins=("*",))
    preflight = {"Origin": SITE, "Access-Control-Request-Method": "POST"}
    for route, body in WRITES.items():
        for headers in {}, {"Content-Type": "text/plain"}, {"Content-Type": "text/plain; application/json"}:
            assert client.post(route, content=json.dumps(body), headers=headers).status_code == 415, route
        is_open = "access-control-allow-origin" in client.options(route, headers=preflight).headers
        assert is_open == (route == "/events")
    assert "access-control-allow-origin" not in serve().options("/events", headers=preflight).headers
    assert had(client, "ann") and had(client, "zed") is None


def test_the_events_token_opens_only_events_in_each_of_its_forms(serve):
    client = serve(**TOKENS)
    for number, how in enumerate([{"headers": PUBLIC}, {"auth": ("public", "")}, {"params": {"key": "public"}}]):
        beacon = json.dumps({"events": [{"user": f"new-{number}", "item": "tea"}]})  # which has no JSON content type
        assert client.post("/events", content=beacon, **how).json()["accepted"] == 1
        assert had(client, f"new-{number}") == {"tea"}
        for route in [*WRITES.keys() - {"/events"}, "/recommend", "/page"]:
            assert client.post(route, json=WRITES.get(route), **how).status_code == 401, route
        for route in "/items", "/dashboard", "/experiments", "/metrics":
            assert client.get(route, **how).status_code == 401, route
    for how in {}, {"params": {"key": "main"}}, {"auth": ("", "")}, {"headers": {"Authorization": "Basic ?"}}:
        assert client.post("/events", json=WRITES["/events"], **how).status_code == 401
    assert serve(token="main").post("/events?key=", json=WRITES["/events"]).status_code == 401


def test_only_events_are_open_to_pages_that_have_the_events_token(serve):
    def allowed(client, route, origin=SITE):
        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        return client.options(route, headers={"Origin": origin} | asking).headers.get("access-control-allow-origin")

    client = serve(**TOKENS)
    assert [allowed(client, route) for route in ("/events", "/v1/t", "/page", "/forget")] == [SITE, SITE, None, None]
    named = serve(**TOKENS, origins=(SITE,))
    assert (allowed(named, "/events"), allowed(named, "/events", "https://other.example")) == (SITE, None)


def test_the_events_token_is_limited_in_rate_and_carries_no_value_and_joins_no_ids(serve):
    client = serve(**TOKENS)
    shown = client.post("/recommend", json={"users": "ann"}, headers=MAIN).json()
    order = {"user": "ann", "item": shown["results"][0]["item"], "list": shown["list"], "value": 1000}
    login = {"type": "identify", "anonymousId": "bob", "userId": "ann"}
    before = had(client, "bob")
    assert client.post("/events", json={"events": [order, login]}, headers=PUBLIC).json()["accepted"] == 1
    assert not client.get("/dashboard", headers=MAIN).json()["totals"]["value"]
    assert had(client, "bob") == before != had(client, "ann")

    flood = {"events": [{"user": "zed", "item": "tea", "event": "view"}] * MOST_FROM_SENDER}
    *_, refused = (client.post("/events", json=flood, headers=PUBLIC) for _ in range(3))
    assert (refused.status_code, int(refused.headers["retry-after"]) > 0) == (429, True)
    assert client.post("/events", json=flood, headers=MAIN).status_code == 200


def test_trackers_are_taken_as_their_makers_send_them(serve):
    client = serve(**TOKENS)

    def order(user, **more):
        properties = {"order_id": user, "products": [{"product_id": "tea", "price": 3}, {"product_id": "jam"}]}
        return {"userId": user, "messageId": user, "event": "Order Completed", "properties": properties} | more

    batch = {"batch": [order("python", type="track"), {"type": "page", "userId": "python"}], "sentAt": "2026-01-01"}
    purchase = {
        "name": "purchase",
        "params": {"transaction_id": "7", "items": [{"item_id": "tea"}, {"item_id": "jam"}]},
    }
    zipped = {"content": gzip.compress(json.dumps(batch).encode()), "headers": {"Content-Encoding": "gzip"}}
    browser = {"content": json.dumps(order("browser", type="track", writeKey="public")), "headers": {"Origin": SITE}}
    for user, route, how in [
        ("curl", "/v1/track", {"json": order("curl"), "auth": ("main", "")}),
        ("node", "/v1/batch", {"json": {"batch": [order("node", type="track")], "writeKey": "main"}}),
        ("python", "/v1/batch", {**zipped, "auth": ("public", "")}),
        ("browser", "/v1/t", browser),
        ("1.2", "/mp/collect?measurement_id=G-1&api_secret=main", {"json": {"client_id": "1.2", "events": [purchase]}}),
        ("3.4", "/events", {"json": {"client_id": "3.4", "events": [purchase]}, "headers": MAIN}),
    ]:
        assert client.post(route, **how).json()["accepted"] == 2, user
        assert had(client, user) == {"tea", "jam"}, user
    assert client.post("/v1/identify", json={"userId": "node"}, headers=MAIN).json()["ignored"] == 1
    assert client.post("/v1/t", json=order("x", writeKey="main"), headers={"Origin": SITE}).status_code == 401
    assert client.post("/mp/collect", json={"client_id": "1.2", "events": [purchase]}).status_code == 401


def test_lists_are_logged_and_credited_and_metrics_agree_with_the_dashboard(serve):
    client = serve()
    answer = client.post("/page", json={"user": "ann", "placement": "home"}).json()
    assert "variant" not in answer
    assert client.post("/recommend", json={"users": "ann", "log": False}).json()["list"] != answer["list"]
    assert "list" not in client.post("/explain", json={"user": "ann", "item": "tea", "log": False}).json()
    client.post("/recommend", json={"users": ["ann", "bob"]})
    order = {"user": "ann", "item": answer["results"][0]["item"], "list": answer["list"], "value": 4.5}
    client.post("/events", json={"events": [order]})
    totals = client.get("/dashboard?span=1h").json()["totals"]
    assert (totals["shown"], totals["orders"], totals["value"]) == (len(answer["results"]), 1, 4.5)
    families = {each.name: each.samples for each in text_string_to_metric_families(client.get("/metrics").text)}
    for name in "shown", "orders", "value":
        assert sum(sample.value for sample in families[f"thali_list_{name}"]) == totals[name]
    assert fault(client.get("/dashboard?span=long")) == (422, ["query", "span"])


def test_an_experiment_from_start_to_stop(serve):
    client = serve()
    body = {"name": "home page", "variants": {"control": {}, "short": {"exclude": ["tea"]}}, "shares": None}
    assert client.post("/experiments", json=body).json()["status"] == "running"
    assert client.post("/experiments", json=body | {"name": "second"}).status_code == 409
    answers = [client.post("/page", json={"user": f"new-{number}"}).json() for number in range(30)]
    counts = {row["variant"]: row["users"] for row in client.get("/experiments/home page").json()["results"]}
    assert counts == {name: sum(answer["variant"] == name for answer in answers) for name in body["variants"]}
    assert client.post("/experiments/home page/stop", json={}).json()["status"] == "stopped"
    assert "variant" not in client.post("/page", json={"user": "ann"}).json()
    assert [each["name"] for each in client.get("/experiments").json()["results"]] == ["home page"]
    assert client.get("/experiments/nope").status_code == 404
    assert client.post("/rollback", json={}).status_code == 409


def test_while_the_store_is_down_lists_are_served_and_writes_get_503(serve, monkeypatch):
    client = serve()
    before = had(client, "ann")
    assert client.get("/health").json()["status"] == "ok"

    def fail(*_, **__):
        raise StoreError("The store is down.")

    for method in "mark", "head", "reading", "writing":
        monkeypatch.setattr(Database, method, fail)
    for route, body in WRITES.items():
        assert client.post(route, json=body).status_code == 503, route
    assert "is down" not in serve(**TOKENS).post("/events", json=WRITES["/events"], headers=PUBLIC).text  # or its host
    assert had(client, "ann") == before
    assert client.get("/health").json().items() >= {"status": "degraded", "store": "down"}.items()
    assert "thali_store_up 0.0" in client.get("/metrics").text


def test_batches_that_wait_share_one_commit_and_none_pays_for_anothers_fault():
    commits, entered, release = [], threading.Event(), threading.Event()

    def record_all(batches):
        entered.set()
        release.wait(60)
        commits.append(names := [batch.name for batch in batches])
        if "bad" in names:
            raise ValueError("bad")
        return names

    async def send():
        group = GroupCommit(SimpleNamespace(record_all=record_all), Lanes())
        first = asyncio.create_task(group.record(SimpleNamespace(name="first", rows=[])))
        await asyncio.to_thread(entered.wait, 60)
        later = [asyncio.create_task(group.record(SimpleNamespace(name=name, rows=[]))) for name in ("a", "bad", "b")]
        await asyncio.sleep(0)
        release.set()
        return await asyncio.gather(first, *later, return_exceptions=True)

    with ThreadPoolExecutor(1) as thread:  # Playwright may have left a loop running in this one
        answers = thread.submit(asyncio.run, send()).result()
    assert list(map(repr, answers)) == ["'first'", "'a'", "ValueError('bad')", "'b'"]
    assert commits[:2] == [["first"], ["a", "bad", "b"]]
