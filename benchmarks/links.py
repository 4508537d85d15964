"""LinkModel with its default settings, beside the neighbourhood formulas and NetworkX."""

import heapq

import numpy as np
import polars as pl

from benchmarks.common import clock, data_path, main, run_python, show
from thali.data.links import read_links
from thali.links import LinkModel, MedLFRM
from thali.links.queries.formulas import formula_lists, formula_scores
from thali.links.record.graph import OUT, Graph
from thali.numerics.rows import Rows
from thali.selection.top import top_n

FORMULAS = ("Adamic-Adar", "resource allocation", "L3")


def graph_of(links):
    n_sources = len(links.nodes) if links.bipartite else None
    return Graph.of(links.source, links.target, links.n_nodes, directed=links.directed, n_sources=n_sources)


def hide_tenth(links, seed, most_nodes=2000):
    """Return the links that stay, the hidden graph, and a sample of the sources that lost a link."""
    rng = np.random.default_rng(seed)
    hide = rng.permutation(len(links)) < len(links) // 10
    hidden = graph_of(links._subset(np.flatnonzero(hide)))
    nodes = np.flatnonzero(hidden.one_way(OUT).sizes)
    return links._subset(np.flatnonzero(~hide)), hidden, np.sort(rng.permutation(nodes)[:most_nodes])


def suggestions(model, links, nodes):
    """Return the model's top tens as rows of node numbers."""
    return as_rows(model.suggest(links.nodes.decode(nodes)), links, len(nodes))


def as_rows(frame, links, n_nodes):
    starts = np.append(np.flatnonzero(frame["rank"].to_numpy() == 1), len(frame))
    assert len(starts) == n_nodes + 1
    return Rows(starts, (links.targets or links.nodes).encode(frame["target"]) + len(links.nodes) * links.bipartite)


def reciprocal_ranks(lists, hidden, nodes):
    wanted = hidden.one_way(OUT).take(nodes)
    hits = np.isin(*(rows.owners().astype(np.int64) << 32 | rows.indices for rows in (lists, wanted)))
    best = np.zeros(len(nodes))
    np.maximum.at(best, lists.owners(), hits / (lists.places() + 1))
    return best


def compare(name, links, baselines, seeds=(0, 1, 2)):
    """Show MRR@10 over some splits. `baselines(graph, nodes)` yields named lists."""
    found = {}
    for seed in seeds:
        train, hidden, nodes = hide_tenth(links, seed)
        lists = {
            "LinkModel": suggestions(LinkModel().fit(train), train, nodes),
            **dict(baselines(graph_of(train), nodes)),
        }
        for label, rows in lists.items():
            found.setdefault(label, []).extend(reciprocal_ranks(rows, hidden, nodes))
    ours = np.array(found.pop("LinkModel"))
    best = max(found, key=lambda label: np.mean(found[label]))
    error = np.std(ours - found[best]) / len(ours) ** 0.5 / np.mean(found[best])
    show(f"{name}: MRR@10", LinkModel=ours.mean(), ratio=ours.mean() / np.mean(found[best]), ratio_error=error)
    for label, values in found.items():
        show(f"  {label}", mrr=np.mean(values))


def formulas(graph, nodes):
    return ((name, formula_lists(graph, name, nodes, 10)) for name in FORMULAS)


def retail_links():
    orders = pl.read_csv(data_path("online-retail/online_retail.csv.gz"), infer_schema=False)
    bought = orders.filter(pl.col("CustomerID").is_not_null(), ~pl.col("InvoiceNo").str.starts_with("C"))
    bought = bought.filter(pl.col("CustomerID") != "NA").select(source="CustomerID", target="StockCode")
    return read_links(bought.unique(maintain_order=True), bipartite=True)


def ranking():
    compare("GrQc", read_links(data_path("ca-grqc/ca-GrQc.txt")), formulas)
    compare("AstroPh", read_links(data_path("ca-astroph/edges.csv.gz")), formulas)
    compare("Online Retail", retail_links(), formulas)


def made_up_follows(n_nodes=4000, n_groups=40, seed=0):
    """Members of a group follow their own and the next one, by popularity; then follow back, and friends' friends."""
    rng = np.random.default_rng(seed)
    size = n_nodes // n_groups
    sources = rng.integers(n_nodes, size=8 * n_nodes)
    groups = (sources // size + (rng.random(len(sources)) < 0.6)) % n_groups
    targets = groups * size + (size * rng.random(len(sources)) ** 2).astype(int)
    targets = np.where(rng.random(len(sources)) < 0.1, rng.integers(n_nodes, size=len(sources)), targets)
    follows = Rows.from_pairs(sources, targets, n_nodes)
    onward = follows.take(targets)
    closed, returned = rng.random(len(onward.indices)) < 0.03, rng.random(len(sources)) < 0.15
    links = pl.DataFrame(
        {
            "source": np.concatenate([sources, sources[onward.owners()][closed], targets[returned]]),
            "target": np.concatenate([targets, onward.indices[closed], sources[returned]]),
        }
    )
    return read_links(links, directed=True)


def directed_counts(graph, nodes):
    """Yield the lists of each directed neighbour count, plain and as resource allocation, and of returned links."""
    from scipy import sparse

    rows = graph.one_way(OUT)
    out = sparse.csr_array((np.ones(len(rows.indices)), rows.indices, rows.starts), shape=(len(rows), len(rows)))
    steps = {"out": out, "in": out.T.tocsr(), "either": (out + out.T).sign()}
    shares = sparse.diags_array(1 / np.maximum(graph.neighbours.sizes, 1))
    scores = {"returned link": steps["in"][nodes]}
    for first, second in [("out", "out"), ("out", "in"), ("in", "out"), ("in", "in"), ("either", "either")]:
        scores[f"count {first}-{second}"] = steps[first][nodes] @ steps[second]
        scores[f"allocation {first}-{second}"] = steps[first][nodes] @ shares @ steps[second]
    for name, matrix in scores.items():
        dense = matrix.toarray()
        dense[out[nodes].nonzero()] = dense[np.arange(len(nodes)), nodes] = -np.inf
        yield name, top_n(dense, 10)


def directed():
    compare("Made-up directed graph", made_up_follows(), directed_counts)


def held_out_auc(cells, seed, **reading):
    """Hide a fifth of the cells, fit on the rest, and return the hidden ones, the training data and the AUC."""
    from sklearn.metrics import roc_auc_score

    hide = np.random.default_rng(seed).permutation(len(cells)) < len(cells) // 5
    test = cells.filter(hide)
    train = read_links(cells.with_columns(value=pl.when(pl.Series(~hide)).then("value")), **reading)
    scores = LinkModel().fit(train).predict(test["source"], test["target"], test.get_column("relation", default=None))
    return test, train, roc_auc_score(test["value"], scores)


def nips():
    from sklearn.metrics import roc_auc_score

    matrix = np.loadtxt(data_path("nips-coauthors/nips234_adjacency.csv"), delimiter=",", dtype=int)
    sources, targets = np.triu_indices(len(matrix), 1)
    cells = pl.DataFrame({"source": sources, "target": targets, "value": matrix[sources, targets]})
    ours, from_links, formula = [], [], []
    for seed in range(10):
        test, train, auc = held_out_auc(cells, seed, directed=False)
        linked = train._subset(np.flatnonzero(train.value > 0))
        scores = LinkModel().fit(linked.to_frame().drop("value")).predict(test["source"], test["target"])
        ends = (train.nodes.encode(test[end]) for end in ("source", "target"))
        ours.append(auc)
        from_links.append(roc_auc_score(test["value"], scores))
        formula.append(roc_auc_score(test["value"], formula_scores(graph_of(linked), "Adamic-Adar", *ends)))
    show("NIPS 234, pairs split 80/20: AUC", LinkModel=np.mean(ours), deviation=np.std(ours), AA=np.mean(formula))
    show("  given only the list of links", LinkModel=np.mean(from_links), deviation=np.std(from_links))


def relations():
    terms = np.zeros((104, 104, 26), int)
    terms[tuple(pl.read_csv(data_path("kinship/links.csv")).to_numpy().T)] = 1
    source, target, relation = np.indices(terms.shape).reshape(3, -1)
    kinship = pl.DataFrame({"source": source, "target": target, "relation": relation, "value": terms.ravel()})
    countries = pl.read_csv(data_path("countries/relations.csv")).drop_nulls()
    for name, cells, n_splits in ("Kinship", kinship, 3), ("Countries", countries, 10):
        cells = cells.filter(pl.col("source") != pl.col("target"))
        aucs = [held_out_auc(cells, seed)[2] for seed in range(n_splits)]
        show(f"{name}, cells split 80/20: pooled AUC", LinkModel=np.mean(aucs), deviation=np.std(aucs))


def sparse_relations():
    """GrQc's links, each in one of two made-up relations that its ends' made-up kinds mostly decide."""
    links, rng = read_links(data_path("ca-grqc/ca-GrQc.txt")), np.random.default_rng(0)
    kinds, noisy = rng.integers(2, size=links.n_nodes), rng.random(len(links)) < 0.1
    typed = links.to_frame().with_columns(relation=kinds[links.source] & kinds[links.target] ^ noisy)
    hide = rng.permutation(len(typed)) < len(typed) // 10
    train, hidden = read_links(typed.filter(~hide), directed=False), typed.filter(hide)
    for model in LinkModel().fit(train), MedLFRM().fit(train):
        found = []
        for (relation,), wanted in hidden.group_by("relation"):
            nodes = wanted["source"].unique()
            hits = model.suggest(nodes, relation=relation).join(wanted, on=["source", "target"])
            best = hits.group_by("source").agg(pl.col("rank").min())["rank"]
            found += [*(1 / best), *[0] * (len(nodes) - len(best))]
        show(f"GrQc in two made-up relations: {type(model).__name__}", mrr=np.mean(found))


def networkx_lists(graph, nodes):
    """Score only the nodes two steps away, since resource allocation gives all others zero."""
    import networkx as nx

    lists = []
    for node in nodes:
        near = {other for neighbour in graph[node] for other in graph[neighbour]} - set(graph[node]) - {node}
        scored = nx.resource_allocation_index(graph, [(node, other) for other in near])
        lists.append(heapq.nlargest(10, scored, key=lambda pair: pair[2]))
    return lists


def speed():
    import networkx as nx

    path = data_path("ca-astroph/edges.csv.gz")
    train, _, nodes = hide_tenth(read_links(path), 0)
    LinkModel().fit(made_up_follows(400, 4)).suggest(0)  # compiles the kernels
    model, fitting = clock(lambda: LinkModel().fit(train))
    _, suggesting = clock(lambda: model.suggest(train.nodes.decode(nodes)))
    graph = nx.Graph(zip(train.source.tolist(), train.target.tolist(), strict=True))
    graph.add_nodes_from(nodes.tolist())
    lists, theirs = clock(lambda: networkx_lists(graph, nodes.tolist()))
    assert any(lists)
    share = (fitting + suggesting) / theirs
    show("AstroPh, 2,000 nodes: seconds", fit=fitting, suggest=suggesting, NetworkX=theirs, share=share)
    job = "import sys, thali; model = thali.LinkModel().fit(sys.argv[1]); model.suggest(model.nodes_[:2000])"
    seconds, gigabytes = run_python("-W", "ignore", "-c", job, path)
    show("The same in a new process, from the file", seconds=seconds, gigabytes=gigabytes)


if __name__ == "__main__":
    main(ranking, directed, nips, relations, sparse_relations, speed)
