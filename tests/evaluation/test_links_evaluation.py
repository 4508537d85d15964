"""Evaluation and `score` on every kind of graph."""

import numpy as np
import polars as pl
import pytest

import thali
from thali.data import samples

pytestmark = pytest.mark.filterwarnings("ignore:.*(read as|already listed|self-loop):thali.DataWarning")


def made_up(kind):
    """Links stay within ten groups, and all nodes have about one degree: the degree product can only guess."""
    rng = np.random.default_rng(0)
    source = rng.integers(300, size=2400)
    edges = pl.DataFrame({"source": source, "target": source % 10 + 10 * rng.integers(30, size=2400)})
    if kind == "relations":
        return thali.read_links(edges.with_columns(relation=(pl.col("source") // 10 + pl.col("target") // 10) % 2))
    if kind == "values":
        apart = edges.with_columns(target=(pl.col("target") + rng.integers(1, 10, 2400)) % 300, value=0)
        return thali.read_links(pl.concat([edges.with_columns(value=1), apart]))
    return thali.read_links(edges, **{kind: True})


@pytest.mark.parametrize("kind", ["bipartite", "directed", "relations", "values"])
def test_every_kind_of_graph(kind):
    results = thali.evaluate(thali.LinkModel(), made_up(kind))
    auc = dict(results.filter(metric="auc").select("model", "value").rows())
    assert auc["LinkModel"] > 0.9 and auc["degree product"] < 0.75


def test_score_takes_held_out_links_or_the_training_links():
    edges = samples.made_up_friendships()
    held = pl.int_range(pl.len()) % 5 == 0
    model = thali.LinkModel().fit(edges.filter(~held))
    assert 0.7 < model.score(edges.filter(held)) < model.score(edges.filter(~held)) <= 1
    assert model.score(edges) == model.score(edges.filter(held))
