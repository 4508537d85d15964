import inspect
import json

import pytest
from fastapi.testclient import TestClient

import thali
from thali.serve import exposure_warning
from thali.serve.app import create_app
from thali.serve.routes import MOST_BODY_BYTES, ROUTES
from thali.serve.watched import WatchedModel
from thali.tasks import TASKS, model_class


@pytest.fixture
def serving(tmp_path):
    def serving(model, token=None):
        model.save(tmp_path / "model.thali")
        watched = WatchedModel(tmp_path / "model.thali", print)
        return TestClient(create_app(watched, token)), watched

    return serving


@pytest.mark.parametrize("task", ROUTES)
def test_fields_are_the_python_arguments(task):
    for name, body in ROUTES[task].items():
        parameters = inspect.signature(getattr(model_class(TASKS[task].models[0]), name)).parameters
        assert body.model_fields.keys() <= parameters.keys() - {"self", "cluster"}, name


def test_routes_give_what_python_does(serving, shop, club, friends):
    for model, queries in [
        (shop, {"complete": {"basket": ["pasta"], "n": 3}, "substitutes": {"item": "cola"}, "best_set": {"size": 2}}),
        (club, {"recommend": {"users": "ann", "diversity": 1}, "recommend_for": {"ratings": {"Red Dust": 5}}}),
        (club, {"predict": {"users": ["ann", "bob"], "items": ["Red Dust", "Plus One"]}}),
        (friends, {"suggest": {"nodes": ["ann", "bob"]}, "predict": {"sources": ["ann"], "targets": ["bob"]}}),
    ]:
        client, _ = serving(model)
        for name, body in queries.items():
            expected = getattr(model, name)(**body)
            expected = expected.to_dicts() if hasattr(expected, "to_dicts") else list(expected)
            assert client.post(f"/{name}", json=body).json() == {"results": expected, "notes": []}
            assert f"/{name}" in client.get("/openapi.json").json()["paths"]


def test_search_and_notes(serving, shop):
    client, _ = serving(shop)
    assert client.get("/items?q=COLA").json()["results"] == [{"item": "cola"}, {"item": "diet cola"}]
    assert "1 unknown item" in client.post("/complete", json={"basket": ["tea", "nope"]}).json()["notes"][0]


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
        ({"basket": ["x" * MOST_BODY_BYTES]}, 413, "body"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_requests_name_the_field(serving, shop, body, status, field):
    response = serving(shop)[0].post(
        "/complete", content=json.dumps(body), headers={"content-type": "application/json"}
    )
    assert (response.status_code, response.json()["detail"][0]["loc"][-1]) == (status, field)


def test_a_token_guards_all_that_shows_the_data(serving, shop):
    client, _ = serving(shop, "secret")
    assert client.get("/health").status_code == 200
    for offered, status in [("", 401), ("Bearer wrong", 401), ("Bearer secret", 200)]:
        headers = {"Authorization": offered}
        assert client.get("/items", headers=headers).status_code == status
        assert client.post("/complete", json={"basket": []}, headers=headers).status_code == status


def test_listening_beyond_loopback_without_a_token_warns():
    assert "THALI_TOKEN" in exposure_warning("0.0.0.0", None)
    assert exposure_warning("0.0.0.0", "secret") is exposure_warning("::1", None) is None


def test_a_new_file_is_taken_up_unless_it_is_bad(serving, shop, club, tmp_path):
    client, watched = serving(shop)
    path = tmp_path / "model.thali"

    def state():
        watched.refresh()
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
