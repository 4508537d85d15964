import json
from pathlib import Path

import numpy as np
import pytest

import thali
from tests.contract.cases import frame
from thali.tasks import TASKS

SAVED = Path(__file__).parents[1] / "model" / "saved"


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("kind", TASKS["ratings"].models)
def test_an_older_file_keeps_its_ratings_and_ranks_much_as_it_did(version, kind, tmp_path):
    thali.load(SAVED / version / f"{kind}.thali").save(tmp_path / "model.thali")
    model, data = thali.load(tmp_path / "model.thali"), frame("ratings")
    assert len(model._record.histories.indices) == len(data)
    old = np.array(json.loads((SAVED / version / f"{kind}.json").read_text()))
    new = model.recommend(0, n=1000).sort("item")["score"].to_numpy()
    assert len(set(np.argsort(-old)[:10]) & set(np.argsort(-new)[:10])) >= 7
    user = data.filter(data["rating"] == 1)["user"][0]
    as_newcomer = model.recommend_for(dict(data.filter(user=user).select("item", "rating").rows()))
    both = model.recommend(user).join(as_newcomer, on="item")  # from rows that never saw the dislikes
    assert len(both) >= 9 and both["score"].to_numpy() == pytest.approx(both["score_right"].to_numpy(), rel=0.1)
