"""Business rules on graphs with a direction or two sides, against a walk down the whole ranked list."""

from collections import Counter

import numpy as np
import polars as pl
import pytest

import thali

pytestmark = pytest.mark.filterwarnings("ignore:.*(already listed|self-loop):thali.DataWarning")


def table(count, shift):
    nodes = np.arange(count)
    teams = [f"team {team}" for team in (nodes + shift) % 7]
    return pl.DataFrame({"node": nodes, "team": teams, "price": (nodes * 13 + shift) % 50 + 1.0})


@pytest.fixture(scope="module", params=["directed", "bipartite"])
def fitted(request):
    """Return a model, and for each side that is asked about, the table of the nodes that it is offered."""
    rng, is_bipartite = np.random.default_rng(0), request.param == "bipartite"
    sources, targets = table(70, 0), table(90, 3) if is_bipartite else table(70, 0)
    edges = pl.DataFrame({"source": rng.integers(70, size=700), "target": rng.integers(len(targets), size=700)})
    tables = {"node_features": sources, "target_features": targets if is_bipartite else None}
    model = thali.LinkModel().fit(thali.read_links(edges, **{request.param: True}), **tables)
    return model, {"source": targets, "target": sources}


def by_hand(ranked, merit, n):
    """Take the best cheap nodes, at most two of a team."""
    chosen, teams = [], Counter()
    for node, team in ranked.filter(pl.col("price") < 40).sort(merit, descending=True).select("node", "team").rows():
        teams[team] += 1
        chosen += [node] * (teams[team] <= 2)
    return chosen[:n]


RULES = {"where": {"price": {"<": 40}}, "at_most": {"team": 2}, "boost": "price"}


@pytest.mark.parametrize("side", ["source", "target"])
def test_suggest_obeys_all_the_rules_at_once(fitted, side):
    model, tables = fitted
    plain = model.suggest(range(8), side=side, n=100)
    barred = plain.filter(pl.col("rank") <= 3).select("source", "target")
    found = model.suggest(range(8), side=side, n=9, exclude_pairs=barred, **RULES)
    for node in range(8):
        ranked = tables[side].join(plain.filter(pl.col("rank") > 3, source=node), left_on="node", right_on="target")
        assert found.filter(source=node)["target"].to_list() == by_hand(
            ranked, pl.col("score").exp() * pl.col("price"), 9
        )
    assert len(found.join(plain, on=["source", "target", "score"])) == 72


def test_explain_keeps_to_the_nodes_that_the_rules_allow(fitted):
    model, tables = fitted
    pairs = model.suggest(range(30), n=1).select("source", "target").rows()
    pair = max(pairs, key=lambda pair: model.explain(*pair, n=99)["node"].count())
    ranked = tables["source"].join(model.explain(*pair, n=99), on="node")
    found = model.explain(*pair, n=99, **RULES)["node"].drop_nulls().to_list()
    assert len(found) > 1 and found == by_hand(ranked, pl.col("score") * pl.col("price"), 99)


def test_with_items_changes_the_rules_and_no_score(fitted):
    model, tables = fitted
    today = model.with_items(tables["source"].with_columns(stocked=pl.col("node") % 2 == 0))
    expected = model.suggest(3, n=100).filter(pl.col("target") % 2 == 0)[:10]
    assert today.suggest(3, where={"stocked": True}).drop("rank").equals(expected.drop("rank"))
