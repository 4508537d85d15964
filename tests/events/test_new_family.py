"""The example in docs/architecture.md."""

import re
import sys
import types
from pathlib import Path

import numpy as np
import polars as pl

import thali
from thali.events.fit import trainer


def test_a_family_is_one_file_and_one_line(monkeypatch, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text(encoding="utf-8")
    monkeypatch.setitem(sys.modules, "first_item", module := types.ModuleType("first_item"))
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], vars(module))
    families_of = trainer.families_of
    monkeypatch.setattr(trainer, "families_of", lambda *arguments: (module.FirstItem(), *families_of(*arguments)))

    rng, rows = np.random.default_rng(0), []
    for user in range(400):  # each ends by going back to where they began
        items = rng.choice(60, rng.integers(3, 12), replace=False).tolist()
        rows += [(user, item, position) for position, item in enumerate(items + items[:1] * (user > 0))]
    thali.EventModel().fit(pl.DataFrame(rows, ["user", "item", "position"], orient="row")).save(tmp_path / "m.thali")

    model, first = thali.load(tmp_path / "m.thali"), rows[0][1]
    assert model.recommend(0, n=1)["item"].to_list() == [first]
    assert "first item: is the user's" in model._record.engine.ranker.features
    assert dict(model.info().rows())["importance of first item"] != "0%"
