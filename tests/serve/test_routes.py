"""The application, in this process."""

import gzip
import inspect
import json

import polars as pl
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

import thali
from tests.contract.cases import fitted, item_table
from thali import InputError
from thali.data import samples
from thali.serve import check_exposure
from thali.serve.app import create_app
from thali.serve.options import MOST_BODY_BYTES, Options
from thali.serve.routes import routes
from thali.serve.warming import example_queries
from thali.serve.watched import Follower, Served
from thali.serve.work import Lane, lane_for
from thali.tasks import TASKS

pytestmark = pytest.mark.filterwarnings("ignore::thali.DataWarning")  # as in the server, whose responses carry them
EVERY_TASK = pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)


def client_of(model, **options):
    return TestClient(create_app(Served(model), Options(**options)), "http://localhost")


def plain(results):
    if isinstance(results, pl.DataFrame):
        return results.to_dicts()
    return results.tolist() if hasattr(results, "tolist") else results


def fault(response):
    assert all(each.keys() == {"loc", "msg"} for each in response.json()["detail"])
    return response.status_code, response.json()["detail"][0]["loc"][:2]


@EVERY_TASK
def test_fields_are_the_python_arguments(task):
    assert tuple(routes(task)) == task.queries
    for kind in task.models:
        for name, body in routes(task).items():
            parameters = inspect.signature(getattr(task.model_class(kind), name)).parameters
            assert body.model_fields.keys() == parameters.keys() - {"self", "cluster"}, name


@EVERY_TASK
def test_every_field_has_a_type_that_keeps_out_paths_and_objects(task):
    for body in routes(task).values():
        schema = body.model_json_schema()
        assert "$defs" not in schema
        for name, field in schema["properties"].items():
            assert all(each.keys() & {"type", "anyOf"} for each in field.get("anyOf", [field])), name


@EVERY_TASK
def test_routes_give_what_python_does(task):
    model = fitted(task.models[0]).with_items(item_table())
    client, rules = client_of(model), {"where": {"price": {"<": 8}, "shelf": ["s0", "s1"]}, "boost": "margin"}
    asked = set()
    for name, body in example_queries(model):
        extras = rules | {"explore": 0, "random_state": 1, "exclude_pairs": [[0, 3], [0, 4]]}
        body |= {field: value for field, value in extras.items() if field in routes(task)[name].model_fields}
        if name == "audience":  # whose rules would read the user table
            body = {field: value for field, value in body.items() if field not in ("at_most", *rules)}
        assert client.post(f"/{name}", json=body).json()["results"] == plain(getattr(model, name)(**body)), name
        asked.add(name)
    for name in set(task.queries) - asked:
        assert len(client.post(f"/{name}").json()["results"]) == len(getattr(model, name)())
    paths = client.get("/openapi.json").json()["paths"]
    assert {path[1:] for path in paths if "post" in paths[path]} == set(task.queries)
    assert not {"updated", "without", "with_items"} & set(task.queries)


@EVERY_TASK
def test_an_unknown_id_is_blamed_on_its_own_field(task):
    model = fitted(task.models[0])
    client = client_of(model)
    for name, body in dict(example_queries(model)).items():
        for field in body.keys() & {"user", "users", "item", "source", "target", "nodes", "basket", "given"}:
            response = client.post(f"/{name}", json=body | {field: "nope"})
            if name in ("rank", "page"):  # to which an unknown user is a stranger
                assert response.status_code == 200
            elif not response.json().get("notes"):
                assert fault(response) == (404, ["body", field]), name


def test_only_an_unknown_item_gets_close_matches(club, friends):
    def message(model, route, **body):
        return client_of(model).post(route, json=body).json()["detail"][0]["msg"]

    assert "'Red Dust'" in message(club, "/similar", item="Red Dusk")
    for near in "anne", "nothing like any id":
        assert message(club, "/recommend", users=near) == f"Unknown user {near!r}."
        assert message(club, "/explain", user=near, item="Red Dust") == f"Unknown user {near!r}."
        assert message(friends, "/suggest", nodes=near) == f"Unknown node {near!r}."
        assert message(friends, "/explain", source="bob", target=near).endswith(f" {near!r}.")
    namesakes = thali.read_links(samples.made_up_friendships(40), names={"ann": "Smith", "bob": "Smith"})
    ambiguous = message(thali.LinkModel().fit(namesakes), "/suggest", nodes="Smith")
    assert ambiguous == "The name 'Smith' fits 2 ids. Give the id instead."


def test_a_history_is_a_list_of_items_or_of_events_and_never_a_file(write):
    model = fitted("EventModel")
    client = client_of(model)
    for history in [1, 2], [{"item": 1, "time": "2026-06-01"}, {"item": 2, "time": "2026-06-20"}]:
        results = client.post("/recommend_for", json={"history": history}).json()["results"]
        assert results == plain(model.recommend_for(history))
    path = str(write("user,item\n0,1\n"))
    assert fault(client.post("/recommend_for", json={"history": path})) == (422, ["body", "history"])
    assert fault(client.post("/recommend", json={"users": 0, "exclude_pairs": path})) == (
        422,
        ["body", "exclude_pairs"],
    )


def test_search_and_notes(shop, club):
    client = client_of(shop)
    assert client.get("/items?q=COLA&n=1").json() == {"results": [{"item": "cola"}], "notes": [], "total": 2}
    assert "1 unknown item" in client.post("/complete", json={"basket": ["tea", "nope"]}).json()["notes"][0]
    assert fault(client.get("/items?among=users")) == (422, ["query", "among"])
    assert client_of(club).get("/items?among=users&q=ann&n=1").json()["results"] == [{"item": "ann"}]


@pytest.mark.parametrize(
    ("body", "status", "field"),
    [
        ({}, 422, "basket"),
        ({"basket": [["tea"]]}, 422, "basket"),
        ({"basket": ["\ud800"]}, 422, "basket"),
        ({"basket": ["tea"] * 10_001}, 422, "basket"),
        ({"basket": ["nope"]}, 404, "basket"),
        ({"basket": ["tea"], "n": 1001}, 422, "n"),
        ({"basket": ["tea"], "n": True}, 422, "n"),
        ({"basket": ["tea"], "diversity": float("nan")}, 422, "diversity"),
        ({"basket": ["tea"], "limit": 3}, 422, "limit"),
        ({"basket": ["tea"], "where": {"price": {"<": 3}}}, 422, "where"),
        ({"basket": ["tea"], "where": {"price": [[3]]}}, 422, "where"),
        ({"basket": ["tea"], "boost": {"cola": float("nan")}}, 422, "boost"),
        ({"basket": ["tea"], "boost": {"cola": "much"}}, 422, "boost"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_requests_name_the_field(shop, body, status, field):
    assert fault(client_of(shop).post("/complete", content=json.dumps(body))) == (status, ["body", field])


def test_a_bad_relation_is_blamed_and_spelled_as_a_field(friends):
    response = client_of(friends).post("/suggest", json={"nodes": "ann", "n": 3, "relation": "n"})
    assert fault(response) == (422, ["body", "relation"])
    assert 'leave "relation" out' in response.json()["detail"][0]["msg"]


def test_every_refusal_has_one_shape(shop, monkeypatch):
    client = client_of(shop)
    for content in b"{", b"\xff\xfe\xfd", b"[" * 100_000, b"[]", b'{"n": %b}' % (b"9" * 5000):
        assert fault(client.post("/complete", content=content)) == (422, ["body"])
    assert fault(client.post("/complete", content=b" " * (MOST_BODY_BYTES + 1))) == (413, ["body"])
    assert fault(client.get("/items?n=-1")) == (422, ["query", "n"])
    assert fault(client.get("/complete")) == (405, ["path"])
    assert fault(client.post("/updated")) == (404, ["path"])
    monkeypatch.setattr(type(shop), "similar", lambda *_, **__: 1 / 0)
    failing = TestClient(client.app, "http://localhost", raise_server_exceptions=False)
    assert fault(failing.post("/similar", json={"item": "tea"})) == (500, [])


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("sample", {"n": 1000, "size": 1000}, "n"),
        ("best_set", {"size": 1000}, "size"),
        ("complete_many", {"baskets": [["tea"]] * 1000, "n": 101}, "n"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_too_much_work_is_refused(shop, route, body, field):
    assert fault(client_of(shop, budget=100).post(f"/{route}", json=body)) == (422, ["body", field])


@pytest.mark.parametrize(
    ("route", "body", "lane"),
    [
        ("complete", {"basket": [1, 2]}, Lane.AT_ONCE),
        ("complete", {"basket": [1], "candidates": [2]}, Lane.SHORT),
        ("explain", {"basket": [1, 2], "item": 3}, Lane.SHORT),
        ("explain", {"basket": [1] * 900, "item": 3}, Lane.SIMULATION),
        ("complete_many", {"baskets": [[1]] * 200}, Lane.SHORT),
        ("complete_many", {"baskets": [[1]] * 200, "n": 500}, Lane.BULK),
        ("together", {"n": 1}, Lane.BULK),
    ],
    ids=lambda value: str(value)[:20],
)
def test_only_one_short_list_is_made_on_the_event_loop(route, body, lane):
    assert lane_for(route, routes(TASKS["baskets"])[route](**body), len(json.dumps(body)), 50_000, 500) is lane


def test_the_budget_is_the_operators_to_set(shop):
    body = {"n": 100, "size": 20}
    assert "--budget" in client_of(shop, budget=1).post("/sample", json=body).json()["detail"][0]["msg"]
    assert len(client_of(shop, budget=2).post("/sample", json=body).json()["results"]) == 100


def test_a_token_guards_all_that_shows_the_data(shop):
    client = client_of(shop, token="secret")
    assert client.get("/health").status_code == 200
    for offered, status in [("", 401), ("Bearer wrong", 401), ("Bearer secret", 200)]:
        headers = {"Authorization": offered}
        for path in "/items", "/about", "/metrics":
            assert client.get(path, headers=headers).status_code == status
        assert client.post("/complete", json={"basket": []}, headers=headers).status_code == status


def test_health_dates_the_model_and_its_data(shop):
    model = fitted("EventModel")
    health = client_of(model).get("/health").json()
    assert health["fitted_at"] == model._account.fitted_at > "2025"
    assert health["last_date"].startswith("2026-0")
    assert client_of(shop).get("/health").json()["last_date"] is None


def test_it_does_not_start_beyond_loopback_unless_something_guards_it():
    for address in "0.0.0.0", "::", "192.0.2.7":
        with pytest.raises(InputError, match=r"THALI_TOKEN.*--no-token"):
            check_exposure(address, Options())
        check_exposure(address, Options(token="secret"))
        check_exposure(address, Options(no_token=True))
    check_exposure("::1", Options())
    for token in None, "public":
        with pytest.raises(InputError, match="THALI_TOKEN must be set"):
            check_exposure("::1", Options(token=token, events_token="public"))


def test_with_no_token_only_known_hosts_are_answered(shop):
    def status(client, host, path="/about"):
        return client.get(path, headers={"Host": host, "Authorization": "Bearer secret"}).status_code

    client = client_of(shop, hosts=("recs.example", "*.shop.example"))
    for host in "localhost:8000", "127.0.0.1", "[::1]:8000", "recs.example:443", "eu.shop.example":
        assert status(client, host) == 200, host
    for host in "other.example", "localhost.other.example", "127.0.0.1.other.example", "shop.example", "":
        assert [status(client, host, path) for path in ("/about", "/", "/health")] == [400, 400, 200], host
    assert "--allow-host" in client_of(shop).post("/complete", headers={"Host": "other.example"}).text
    assert status(client_of(shop, token="secret"), "other.example") == 200


def test_metrics_come_in_the_format_that_is_asked_for(shop):
    client = client_of(shop)
    client.post("/complete", json={"basket": []})
    for accept in "text/plain;version=0.0.4", "*/*":
        response = client.get("/metrics", headers={"Accept": accept})
        assert "version=0.0.4" in response.headers["content-type"]
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
    }
    assert samples["thali_requests_total", "/complete", "200"] == 1
    assert samples["thali_request_seconds_count", "/complete"] == 1
    assert samples["thali_request_seconds_sum", "/complete"] > 0
    assert client.get("/metrics", headers={"Accept": "application/openmetrics-text"}).text.endswith("# EOF\n")


def test_a_zipped_body_is_read_within_the_same_limit(shop):
    def post(content):
        return client_of(shop).post("/complete", content=content, headers={"Content-Encoding": "gzip"})

    assert len(post(gzip.compress(b'{"basket": [], "n": 2}')).json()["results"]) == 2
    assert fault(post(gzip.compress(bytes(2 * MOST_BODY_BYTES)))) == (413, ["body"])
    assert fault(post(b"{}")) == (422, ["body"])


def test_a_new_file_is_taken_up_unless_it_is_bad(shop, club, tmp_path):
    shop.save(path := tmp_path / "model.thali")
    follower = Follower(path, served := Served(), print)
    client = TestClient(create_app(served, Options()), "http://localhost")

    def state():
        follower.refresh()
        health = client.get("/health").json()
        return client.post("/complete", json={"basket": []}).json()["results"][0]["item"], health["problem"]

    thali.baskets.Modular().fit([["new"], ["new", "old"]]).save(path)
    assert state() == ("new", None)
    for spoil, problem in [
        (lambda: path.write_bytes(path.read_bytes()[:-1]), "damaged"),
        (lambda: club.save(path), "a model of ratings"),
        (path.unlink, "Cannot read"),
    ]:
        spoil()
        assert state()[0] == "new"
        assert problem in state()[1]
