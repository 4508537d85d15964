"""Set models of formats 1 and 2."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import thali
from tests.contract.cases import build, frame

SAVED = Path(__file__).parents[1] / "model" / "saved"


def pair_counts(model):
    return model.together(n=1000).select("item", "partner", "baskets", "lift").sort("item", "partner")


@pytest.mark.parametrize("kind", ["BasketModel", "FLID", "DPP", "Modular"])
def test_format_2_keeps_its_exact_counts_and_can_be_saved_again(kind, tmp_path):
    thali.load(SAVED / "v2" / f"{kind}.thali").save(tmp_path / "model.thali")
    assert pair_counts(thali.load(tmp_path / "model.thali")).equals(pair_counts(build("Modular").fit(frame("baskets"))))


@pytest.mark.parametrize("name", ["BasketModel", "BasketModel-dated-with-table"])
def test_format_2_completes_nearly_as_it_did_and_takes_new_baskets(name):
    model = thali.load(SAVED / "v2" / f"{name}.thali")
    before = np.array(json.loads((SAVED / "v2" / f"{name}.json").read_text()))
    now = model.complete([0], n=1000).sort("item")["probability"].to_numpy()
    assert np.abs(now - before).sum() / 2 < 0.2
    assert model.updated([[0, 5000]] * 300).complete([5000])["item"][0] == 0


def test_a_file_of_format_1_keeps_to_its_evidence_until_it_gets_a_table():
    model = thali.load(SAVED / "v1" / "Modular.thali")
    with pytest.raises(thali.InputError, match="Fit it again"):
        model.together()
    with pytest.raises(thali.InputError, match="Fit it again"):
        thali.load(SAVED / "v1" / "BasketModel.thali").updated([[0, 1]])
    lonely = model.items_[model._record.counts.relations.substitutes.sizes.argmin()]
    with pytest.warns(thali.DataWarning, match="No substitute"):
        assert model.substitutes(lonely).is_empty()
    table = pl.DataFrame({"item": [*model.items_, 10_000]}).with_columns(type=pl.col("item") % 2 == 0)
    assert len(model.with_items(table).complete([10_000], candidates=model.items_)) == 10
