"""Models that earlier releases saved must open and give their old answers.

Run this module to save the fixtures that are missing for the current format version. It never replaces one.
"""

import json
from pathlib import Path

import pytest

import thali
from tests.contract.cases import KINDS, fitted, main_list
from thali.model.archive import FORMAT_VERSION

SAVED = Path(__file__).parent / "saved"


def scores(model):
    """Score the same ids, however near-ties fall on this processor."""
    results = main_list(model, n=1000).sort("item")
    return results["probability" if "probability" in results else "score"].to_list()


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("kind", KINDS)
def test_saved_models_give_their_old_answers(kind, version):
    path = SAVED / f"v{version}" / f"{kind}.thali"
    model = thali.load(path)
    assert type(model).__name__ == kind
    assert scores(model) == pytest.approx(json.loads(path.with_suffix(".json").read_text()), rel=1e-3, abs=1e-5)
    assert main_list(model, diversity=0.5)["name"].str.starts_with("name ").all()


if __name__ == "__main__":
    for kind in KINDS:
        if not (path := SAVED / f"v{FORMAT_VERSION}" / f"{kind}.thali").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            fitted(kind).save(path)
            path.with_suffix(".json").write_text(json.dumps([float(f"{score:.6g}") for score in scores(fitted(kind))]))
