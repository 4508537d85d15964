"""LinkModel on a made-up graph of a million nodes and 10M links, and its kernels beside the machine's limits."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import thali
from benchmarks.common import clock, main, run_python, show
from benchmarks.links import as_rows, graph_of, hide_tenth, reciprocal_ranks
from thali.data.links import read_links
from thali.links.features import _communities
from thali.links.features._factors import WIDE
from thali.links.features._paths import HUB
from thali.links.features._walks import FRONTIER
from thali.links.features.communities import Communities
from thali.links.features.paths import Paths, path_sums
from thali.links.queries.formulas import formula_lists
from thali.links.queries.search import PartnerSearch
from thali.links.record.graph import OUT, Graph
from thali.numerics.arrays import aligned_zeros, starts_of
from thali.numerics.linear import sum_rows
from thali.numerics.threads import Workers
from thali.selection.options import ListOptions

ASKED = 10_000


def made_up_graph(n_nodes, n_links, seed=0):
    """Return links: 65% inside groups of 20 to 500 nodes, 27% anywhere, both by long-tailed activity, and 8% to hubs.

    With a million nodes, the ten largest hubs have over 50,000 neighbours each.
    """
    rng = np.random.default_rng(seed)
    bounds = starts_of(np.minimum(20 * (1 + rng.pareto(1.2, n_nodes // 20)), 500).astype(int))
    bounds = np.append(bounds[bounds < n_nodes], n_nodes)
    activity = np.append(0, np.cumsum(np.minimum(1 + rng.pareto(1.8, n_nodes), 300)))

    def draw(low, high):
        return np.searchsorted(activity, rng.uniform(activity[low], activity[high]), side="right") - 1

    count = int(1.25 * n_links)  # repeats and loops are dropped below
    sources = np.sort(draw(np.zeros(count, int), n_nodes))
    groups = np.searchsorted(bounds, sources, side="right") - 1
    kinds = rng.random(count)
    inside = kinds < 0.65
    targets = draw(np.where(inside, bounds[groups], 0), np.where(inside, bounds[groups + 1], n_nodes))
    hub_weights = np.append(np.ones(10), 1 / np.arange(2, 92))
    to_hub = kinds > 0.92
    targets[to_hub] = rng.choice(rng.choice(n_nodes, 100), to_hub.sum(), p=hub_weights / hub_weights.sum())
    keys = np.unique((np.minimum(sources, targets) << 32 | np.maximum(sources, targets))[sources != targets])
    keys, ids = rng.permutation(keys)[:n_links], rng.permutation(n_nodes)
    return pl.DataFrame({"source": ids[keys >> 32], "target": ids[keys & 0xFFFFFFFF]})


def measure(n_nodes, folder):
    """Fit through the command on ten links a node, with a further tenth hidden. Return the fit's seconds."""
    train, hidden, nodes = hide_tenth(read_links(made_up_graph(n_nodes, n_nodes * 100 // 9)), 0, ASKED)
    data, saved = Path(folder) / "edges.parquet", Path(folder) / "model.thali"
    train.to_frame().write_parquet(data)
    seconds, gigabytes = run_python("-m", "thali", "fit", "links", data, "-o", saved)
    graph = graph_of(train)
    what = f"{graph.n_nodes:,} nodes, {len(train):,} links"
    hub = int(graph.neighbours.sizes.max())
    show(what, hub=hub, fit_seconds=seconds, gigabytes=gigabytes, file_gigabytes=saved.stat().st_size / 1e9)

    lists = Path(folder) / "lists.parquet"
    suggesting, gigabytes = run_python("-m", "thali", "suggest", saved, *train.nodes.decode(nodes), "-o", lists)
    frame, model = pl.read_parquet(lists), thali.load(saved)
    _, for_hub = clock(lambda: model.suggest(train.nodes.ids[graph.neighbours.sizes.argmax()]), 2)
    show(
        f"  suggestions for {len(nodes):,} nodes", seconds=suggesting, gigabytes=gigabytes, largest_hub_seconds=for_hub
    )
    ours, some = reciprocal_ranks(as_rows(frame, train, len(nodes)), hidden, nodes), slice(None, None, 10)
    theirs = {
        label: reciprocal_ranks(formula_lists(graph, name, nodes[some], 10), hidden, nodes[some]).mean()
        for label, name in (("popularity", "degree product"), ("allocation", "resource allocation"))
    }
    show("  MRR@10 on a tenth of them", LinkModel=ours[some].mean(), **theirs)
    return seconds


def scale():
    thali.LinkModel().fit(made_up_graph(1000, 5000)).suggest(0, unknown="fallback")  # compiles the kernels
    with tempfile.TemporaryDirectory() as folder:
        small, large = measure(100_000, folder), measure(1_000_000, folder)
    show("Ten times the rows", times_the_fit=large / small)


def walked_links(graph, nodes):
    """Count the links that two steps from these nodes read, and those that retrieval's third step reads."""
    degrees, second, third = graph.neighbours.sizes, 0, 0
    for node in nodes:
        nears = graph.neighbours[node][:: -(-max(degrees[node], 1) // HUB)]
        onward = graph.neighbours.take(nears[degrees[nears] <= HUB])
        fars, places = np.unique(onward.indices, return_inverse=True)
        weights = np.bincount(places, np.repeat(1 / onward.sizes, onward.sizes)) / np.sqrt(degrees[fars])
        fars = fars[np.argsort(-weights)]
        second += len(places)
        third += degrees[fars[(degrees[fars] <= HUB) & (fars != node)][:FRONTIER]].sum()
    return second, third


def roofline():
    """A graph kernel reads scattered cache lines for each link. The limit is the rate at which one core streams."""
    rng, n_nodes = np.random.default_rng(0), 1_000_000
    graph = Graph.of(*made_up_graph(n_nodes, 10 * n_nodes).to_numpy().T, n_nodes)
    communities = Communities.fit(graph, Workers(1))
    streamed = np.ones(1 << 27, np.float32)
    lines = streamed.nbytes / 64 / clock(streamed.max, 3)[1]
    show("One core", read_gigabytes_a_second=64 * lines / 1e9)

    def walk(name, function, n_links, lines_each):
        seconds = clock(function, 2)[1]
        show(name, nanoseconds_a_link=1e9 * seconds / n_links, share_of_limit=n_links * lines_each / seconds / lines)

    adjacency, every, width = graph.adjacency, np.arange(n_nodes, dtype=np.int32), WIDE
    n_links, labels = len(adjacency.nodes), communities.labels[:, 0].copy()
    rows, sums = aligned_zeros((n_nodes, width)), aligned_zeros((n_nodes, width))
    rows += 1
    walk("sum_rows", lambda: sum_rows(*adjacency[:2], np.zeros(0, np.float32), rows, sums), n_links, 2)
    partition = _communities.Partition(labels, np.bincount(labels, graph.neighbours.sizes))
    alone = np.arange(n_nodes + 1)
    walk("move_groups", lambda: _communities.move_groups(adjacency, alone, every, partition), n_links, 1)
    shares = _communities.Shares(communities.labels, communities.shares, communities.volumes)
    parts = np.zeros_like(shares.shares)
    walk("update_shares", lambda: _communities.update_shares(adjacency, 0, n_nodes, shares, parts), n_links, 2)

    nodes, sources = rng.choice(every, 2000), [Paths(graph.kind)]
    search = PartnerSearch.of(graph, graph.neighbours, nodes, OUT, 0, ListOptions(10))
    found, (second, third) = search.candidates(sources, graph).rows, walked_links(graph, nodes)
    walk("find_reached", lambda: search.candidates(sources, graph), second + third, 2)
    degrees = graph.degrees(found.indices)
    last = np.ceil(degrees / np.maximum(np.ceil(degrees / HUB), 1)).sum()
    walk("weigh_paths", lambda: path_sums(graph, nodes[found.owners()], found.indices), second + last, 2)


if __name__ == "__main__":
    main(scale, roofline)
