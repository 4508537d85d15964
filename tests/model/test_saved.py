"""Models that earlier releases saved must open, and give their old answers unless a migration changes those.

Run this module to save the fixtures that are missing for the current format version. It never replaces one.
"""

import json
import pickle
import re
from pathlib import Path
from typing import get_args, get_origin

import numpy as np
import polars as pl
import pytest
from scipy.stats import spearmanr

import thali
from tests.contract.cases import KINDS, build, fitted, frame, item_table, main_list
from tests.links.test_time import bursts
from thali.baskets.features.cooccurrence import CartCooccurrence
from thali.baskets.features.flic import FlicScores
from thali.baskets.features.popularity import CartPopularity
from thali.engine.family import Family
from thali.events.queries.scoring import Trends
from thali.model.migrations import FORMAT_VERSION
from thali.model.records import field_types, is_record, stored_name
from thali.tasks import model_class, task_of

SAVED = Path(__file__).parent / "saved"
PICKLED = Path(__file__).parent / "pickled" / "1bfc4dd"  # by the first release, from its saved fixtures
DERIVED = Trends, CartCooccurrence, CartPopularity, FlicScores  # built from other records on use
NAMES = {at: f"name {at}" for at in range(400)}


def graph_model(kind, edges, *, tables=False, **reading):
    nodes = pl.DataFrame({"node": np.arange(90), "club": (np.arange(90) % 6).astype(str), "age": np.arange(90) % 7})
    pairs = edges[::3].with_columns(calls=pl.int_range(pl.len()) % 5)
    options = {"node_features": nodes, "pair_features": pairs} if tables else {}
    return build(kind).fit(thali.read_links(edges, names=NAMES, **reading), **options)


def sparse_relations():
    ends = np.arange(150).repeat(2)
    return pl.DataFrame({"source": ends, "target": (ends + np.tile([1, 2], 150)) % 150, "relation": ends % 2})


def user_table():
    return pl.DataFrame({"user": range(60), "club": ["a", "b"] * 30})


def full_event_model():
    """Two years with a season, content, context, impressions and later events."""
    rng, at = np.random.default_rng(0), np.arange(1200)
    users, times = rng.integers(60, size=1200), 1_720_000_000 + 50_000 * at
    log = pl.DataFrame({"user": users, "item": users // 2 % 2 + 2 * rng.integers(12, size=1200), "time": times})
    shown = pl.concat([log, log.with_columns(pl.col("item") ^ 1)]).filter(pl.col("time") > times[900])
    log = thali.read_events(log.with_columns(door=users // 2 % 2), context=["door"], names=NAMES)
    items = pl.DataFrame({"item": range(26), "side": ["left", "right"] * 13})
    model = build("EventModel").fit(log, item_features=items, user_features=user_table(), impressions=shown)
    return model.updated([(0, 1), (60, 2)])


# Beside the plain fit of each kind, these hold the records and the features that only some data calls for.
CASES = {kind: lambda kind=kind: fitted(kind) for kind in KINDS} | {
    "LinkModel-directed-with-tables": lambda: graph_model("LinkModel", frame("links"), tables=True, directed=True),
    "LinkModel-bipartite": lambda: graph_model("LinkModel", frame("baskets")[:300] % 90, bipartite=True),
    "LinkModel-relations": lambda: graph_model("LinkModel", sparse_relations()),
    "LinkModel-formula": lambda: graph_model("LinkModel", frame("links")[:30]),
    "LinkModel-dated": lambda: graph_model("LinkModel", bursts()[:2800]),
    "BasketModel-dated-with-table": lambda: build("BasketModel").fit(
        thali.read_baskets(frame("events").drop("user"), item="item", ignore=[7], names=NAMES),
        item_features=item_table(),
        new_items=True,
    ),
    "RatingModel-with-users": lambda: build("RatingModel").fit(
        thali.read_ratings(frame("ratings"), names=NAMES), user_features=user_table()
    ),
    "EventModel-with-everything": full_event_model,
    "MedLFRM-with-tables": lambda: graph_model("MedLFRM", frame("links"), tables=True),
}


def ask(model, **options):
    relations = getattr(model, "relations_", ())
    subject = 0 if not hasattr(model, "nodes_") else model.nodes_[0]
    return main_list(model, subject, **options, **({"relation": relations[0]} if relations else {}))


def scores(model):
    """Score the same ids, however near-ties fall on this processor."""
    results = ask(model, n=1000).sort("item")
    return results["probability" if "probability" in results else "score"].to_list()


def assert_answers(model, path):
    """Where a migration changes a list's scores, its task's `test_*migrations.py` says how near they stay."""
    old, version = json.loads(path.with_suffix(".json").read_text()), int(path.parent.name[1:])
    is_changed = task_of(model).name in ("events", "ratings") or (type(model) is thali.BasketModel and version == 2)
    if is_changed and version < 3:
        assert spearmanr(scores(model), old)[0] > 0.6
    else:
        assert scores(model) == pytest.approx(old, rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("path", sorted(SAVED.glob("*/*.thali")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_saved_models_give_their_old_answers(path):
    model = thali.load(path)
    assert type(model).__name__ == path.stem.partition("-")[0]
    assert_answers(model, path)
    assert ask(model, diversity=0.5)["name"].str.starts_with("name ").all()


@pytest.mark.parametrize("kind", [kind for kind in KINDS if (SAVED / "v1" / f"{kind}.thali").exists()])
def test_the_first_releases_pickled_models_give_their_old_answers(kind):
    model = pickle.loads((PICKLED / f"{kind}.pickle").read_bytes())
    assert type(model) is model_class(kind)
    assert_answers(model, SAVED / "v1" / f"{kind}.thali")
    assert model.info().equals(thali.load(SAVED / "v1" / f"{kind}.thali").info())


@pytest.mark.filterwarnings("ignore:A graph of 37 links")
def test_the_first_releases_pickled_data_can_be_fitted():
    data = pickle.loads((PICKLED / "data.pickle").read_bytes())
    assert len(build("Modular").fit(data["baskets"]).items_) == len(data["baskets"].items)
    assert len(build("PMF").fit(data["ratings"]).users_) == 5
    assert len(build("LinkModel").fit(data["links"]).nodes_) == len(data["links"].nodes)


def records_in(hint, found):
    """Add the record classes that a file may hold under a hint. A base class with no fields stands for others."""
    origin = get_origin(hint)
    for part in [origin] if is_record(origin) else get_args(hint):  # a generic record's argument is its requests' type
        records_in(part, found)
    if isinstance(hint, type) and hint.__module__.startswith("thali.") and hint not in found:
        found[hint] = is_record(hint) and (bool(field_types(hint)) or not hint.__subclasses__())
        for part in (*field_types(hint).values(), *hint.__subclasses__()):
            records_in(part, found)
    return found


def stored_records():
    found = {}
    for kind in KINDS:
        records_in(model_class(kind)._record_type, found)
    return [record for record, is_stored in found.items() if is_stored and record not in DERIVED]


def test_feature_families_have_distinct_names():
    """A file names a family by its class alone, and any task's may stand there."""
    names = [stored_name(record) for record in stored_records() if issubclass(record, Family)]
    assert len(set(names)) == len(names) > 15


def test_every_kind_of_record_is_in_a_fixture():
    content = b"".join(path.read_bytes() for path in (SAVED / f"v{FORMAT_VERSION}").glob("*.thali"))
    stored = {name.decode() for name in re.findall(rb'"\$record":"(\w+)"', content)}
    assert set(map(stored_name, stored_records())) | {"Account", "Reading", "SideTable", "SideColumn"} == stored


def test_every_case_has_a_fixture_of_the_current_version():
    assert {path.stem for path in (SAVED / f"v{FORMAT_VERSION}").glob("*.thali")} == CASES.keys()


if __name__ == "__main__":
    for case, make in CASES.items():
        if not (path := SAVED / f"v{FORMAT_VERSION}" / f"{case}.thali").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            make().save(path)
            answers = scores(thali.load(path))
            path.with_suffix(".json").write_text(json.dumps([float(f"{score:.6g}") for score in answers]))
