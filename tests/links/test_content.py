"""Titles, vectors and names as features, on made-up graphs whose links stay within topics."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import thali
from thali import LinkModel, read_links

pytestmark = pytest.mark.filterwarnings("ignore:.*(already listed|self-loop):thali.DataWarning")

KINDS = {"undirected": {"directed": False}, "directed": {"directed": True}, "bipartite": {"bipartite": True}}
TOPICS, WARM, COLD = 20, 600, range(600, 640)


def table(column):
    rng, topics = np.random.default_rng(0), np.arange(COLD.stop) % TOPICS
    titles = [f"topic{topic} word{rng.integers(30)} number{at}" for at, topic in enumerate(topics)]
    vectors = rng.normal(size=(TOPICS, 16))[topics] + 0.5 * rng.normal(size=(len(topics), 16))
    noise = [f"code{code}" for code in rng.integers(9, size=len(topics))]
    return pl.DataFrame({"node": np.arange(len(topics)), "title": titles, "vector": vectors, "noise": noise})[
        "node", column
    ]


def links(kind, **reading):
    rng = np.random.default_rng(0)
    sources = rng.integers(WARM, size=2500)
    targets = sources % TOPICS + TOPICS * rng.integers(WARM // TOPICS, size=len(sources))
    return read_links(pl.DataFrame({"source": sources, "target": targets}), **KINDS[kind], **reading)


@cache
def fitted(kind, column="title"):
    return LinkModel().fit(
        links(kind), **{"target_features" if kind == "bipartite" else "node_features": table(column)}
    )


def on_topic(found):
    return (found["source"] % TOPICS == found["target"] % TOPICS).mean()


@pytest.mark.parametrize(("kind", "column"), [*((kind, "title") for kind in KINDS), ("bipartite", "vector")])
def test_a_node_with_no_links_is_placed_by_its_content(kind, column):
    model = fitted(kind, column)
    offered, asked = model.suggest(model.nodes_[:100], n=2, candidates=COLD), model.suggest(COLD, n=5, side="target")
    assert on_topic(offered) > 0.9 and on_topic(asked) > 0.9
    np.testing.assert_allclose(model.predict(offered["source"], offered["target"]), offered["score"], atol=1e-3)
    np.testing.assert_allclose(model.predict(asked["target"], asked["source"]), asked["score"], atol=1e-3)


def test_a_reason_names_the_like_neighbour_and_titles_name_the_lists():
    model = fitted("bipartite")
    best = model.suggest(0, candidates=COLD)
    assert best["name"][0].startswith("topic0 ")
    like = model.explain(0, best["target"][0]).filter(reason="similar")["node"]
    assert len(like) and set(like) <= set(links("bipartite").to_frame().filter(source=0)["target"])


def test_names_serve_without_a_table():
    model = LinkModel().fit(links("undirected", names=dict(table("title").rows())))
    assert "content" in dict(model.info().rows())["scores"]


def test_a_useless_column_is_left_out():
    assert "content" not in dict(fitted("bipartite", "noise").info().rows())["scores"]


@pytest.mark.parametrize("kind", KINDS)
def test_content_follows_its_nodes_through_changes_and_saving(kind, tmp_path):
    model = fitted(kind)
    model.updated([(900, 21), (900, 41), (901, 950)]).without([2, 22]).save(tmp_path / "model.thali")
    changed = thali.load(tmp_path / "model.thali").without(42, side="target")
    assert on_topic(changed.suggest(changed.nodes_[:100], n=2, candidates=COLD)) > 0.9
    assert_frame_equal(
        model.suggest_for([21, 41], n=2, candidates=COLD),
        model.updated([(900, 21), (900, 41)]).suggest(900, n=2, candidates=COLD)[:, 2:],
    )
    assert set(changed.suggest(900, n=2, candidates=COLD)["target"]) == {601, 621}
