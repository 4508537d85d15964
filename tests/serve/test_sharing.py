"""Lists that are made together are those that each request would get alone."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from polars.testing import assert_frame_equal

import thali
from thali.serve.app import create_app
from thali.serve.options import Options
from thali.serve.sharing import Batches
from thali.serve.watched import Served


@pytest.fixture
def model(shop_path):
    return thali.load(shop_path)


def test_a_batch_serves_only_its_known_users_options_and_model(model):
    batches, asked = Batches(), [{"users": user, "n": 4} for user in (*model.users_[:3], "a stranger")]
    (batch,) = {batches.joined(arguments) for arguments in asked}
    for arguments in asked[:3]:
        assert_frame_equal(batch.list_for(model, arguments), model.recommend(**arguments))
    assert batch.list_for(model, asked[3]) is None
    assert batch.list_for(model, asked[0] | {"n": 5}) is None
    assert batch.list_for(model.updated([(model.users_[0], "tea")]), asked[0]) is None
    assert batches.joined(asked[0]) is not batch
    assert batches.joined(asked[0] | {"cart": ["tea"]}) is None


def test_requests_that_arrive_together_get_their_own_answers(model, monkeypatch):
    bodies = [{"users": user, "repeats": "never"} for user in (*model.users_[:5], "a stranger")]
    expected = [model.recommend(**body)["item"].to_list() for body in bodies[:5]]
    transport, sizes = httpx.ASGITransport(create_app(Served(model), Options())), []
    people = thali.EventModel._people
    monkeypatch.setattr(
        thali.EventModel, "_people", lambda *given: (sizes.append(len(found := people(*given))), found)[1]
    )

    async def ask():
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            return await asyncio.gather(*(client.post("/recommend", json=body) for body in bodies))

    with ThreadPoolExecutor(1) as thread:  # Playwright may have left a loop running in this one
        *answers, refused = thread.submit(asyncio.run, ask()).result()
    assert [[row["item"] for row in answer.json()["results"]] for answer in answers] == expected
    assert refused.status_code == 404 and sizes == [5]
