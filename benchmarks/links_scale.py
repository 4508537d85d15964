"""LinkModel on a made-up graph of a million nodes and ten million links, and how near its kernels come to the limits."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import thali
from benchmarks.common import clock, main, run_python, show
from benchmarks.links import as_rows, graph_of, hide_tenth, reciprocal_ranks
from thali.data.links import read_links
from thali.links.plain import plain_lists
from thali.numerics.arrays import starts_of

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

    model = thali.load(saved)
    frame, suggesting = clock(lambda: model.suggest(train.nodes.decode(nodes)))
    _, for_hub = clock(lambda: model.suggest(train.nodes.ids[graph.neighbours.sizes.argmax()]))
    show(f"  suggestions for {len(nodes):,} nodes", seconds=suggesting, largest_hub_seconds=for_hub)
    ours, some = reciprocal_ranks(as_rows(frame, train, len(nodes)), hidden, nodes), slice(None, None, 10)
    theirs = {
        label: reciprocal_ranks(plain_lists(graph, name, nodes[some], 10), hidden, nodes[some]).mean()
        for label, name in (("popularity", "degree product"), ("allocation", "resource allocation"))
    }
    show("  MRR@10 on a tenth of them", LinkModel=ours[some].mean(), **theirs)
    return seconds


def scale():
    thali.LinkModel().fit(made_up_graph(1000, 5000)).suggest(0, unknown="fallback")  # compiles the kernels
    with tempfile.TemporaryDirectory() as folder:
        small, large = measure(100_000, folder), measure(1_000_000, folder)
    show("Ten times the rows", times_the_fit=large / small)


if __name__ == "__main__":
    main(scale)
