"""Link models of format 2, whose ranker had one hidden layer and knew its features by position. Scores are kept."""

from itertools import product
from typing import Any

import numpy as np

from thali.data.tables.times import unix_second
from thali.engine.family import Family, feature_names
from thali.engine.pipeline import Engine
from thali.engine.ranker import Network, Ranker
from thali.links.features.base import NodeRequests
from thali.links.features.communities import Communities
from thali.links.features.degrees import Degrees
from thali.links.features.factors import PairFactors, SpectralFactors
from thali.links.features.node_attributes import NodeAttributes
from thali.links.features.pair_attributes import PairAttributes
from thali.links.features.paths import Paths
from thali.links.features.recency import LinkRecency
from thali.links.fit.training import formula_scorer
from thali.links.record.contacts import ContactLog
from thali.links.record.graph import BOTH, IN, Graph
from thali.links.record.pair_table import PairTable
from thali.links.record.scorers import EngineScorer
from thali.links.record.timeline import COUNT, FIRST, LAST, Timeline
from thali.model.migrations import Tree
from thali.model.records import flatten, restore
from thali.numerics.arrays import Array, single, starts_of
from thali.numerics.rows import Rows
from thali.numerics.simd import LANES, padded


def from_format_2(tree: Tree) -> Tree:
    record = tree["record"]
    scorer, graph = record["scorer"], restore(record["graph"], Graph)
    if scorer["$record"] == "NeighbourhoodScorer":
        scorer = flatten(_scorer(scorer, graph))
    elif scorer["$record"] == "RelationalScorer":
        scorer = scorer | {"any_link": flatten(_scorer(scorer["any_link"], graph))}
    return tree | {"record": record | {"scorer": scorer}}


def _scorer(old: Tree, graph: Graph) -> EngineScorer:
    evidence = old["evidence"]
    communities = restore(evidence["communities"], Communities)
    if isinstance(old["ranker"], str):
        return formula_scorer(old["ranker"], communities, graph)
    tables: list[Family[NodeRequests]] = []
    if traits := evidence.get("traits"):
        rows = (restore(traits[name], Rows) for name in ("groups", "leaders", "attracted"))
        tables.append(NodeAttributes(_factors(traits["factors"]), *rows))
    if pairs := evidence.get("pairs"):
        tables.append(PairAttributes(restore(pairs, PairTable)))
    spectral = [SpectralFactors(_factors(evidence["factors"]))] if evidence.get("factors") else []
    names = (*_path_names(graph), *feature_names([*tables, communities, *spectral] if spectral else tables))
    families = (communities, *spectral, *tables, Paths(graph.kind), Degrees(graph.directed))
    ranker = _ranker(old["ranker"], names)
    if not old.get("forecaster"):
        return EngineScorer(Engine(families, ranker))
    recency = LinkRecency(_timeline(evidence["timeline"], graph), graph.directed)
    forecaster = _ranker(old["forecaster"], names + feature_names([recency]))
    return EngineScorer(Engine((recency, *families), ranker.mixed(forecaster, old["time_share"])))


def _factors(old: Tree) -> PairFactors:
    return restore(old | {"$record": "PairFactors"}, PairFactors)


def _path_names(graph: Graph) -> list[str]:
    """Name the first columns. The later ones are in the order of their families' own."""

    def walks(*powers: tuple[float, float]) -> list[str]:
        return [f"paths: 3 steps, powers {near:g} and {far:g}" for near, far in powers]

    names = ["degrees: source's neighbours", "degrees: target's neighbours"]
    names += [*walks((0, 0), (0.5, 0.5), (1, 1), (0.75, 0.75)), "paths: 3 steps over degrees"]
    if not graph.bipartite:
        shared = "common neighbours", "Adamic-Adar", "resource allocation", "any common neighbour", "Jaccard", "overlap"
        names += [f"paths: {name}" for name in shared]
    if not graph.directed:
        return names + walks((0, 1), (1, 0), (0.5, 1), (1, 0.5))
    names += ["paths: " + "-".join(steps) for length in (2, 3) for steps in product(("out", "in"), repeat=length)]
    names += [f"degrees: {end}'s links {way}" for end in ("source", "target") for way in ("out", "in")]
    return [*names, "paths: reverse link"]


def _ranker(old: Tree, names: tuple[str, ...]) -> Ranker:
    """The old output becomes two units of a second layer, which carry its positive part and its negative part."""
    hidden, direct, output = old["hidden"], old["direct"], old["output"]  # the last input was the constant 1

    def widened(rows: Array) -> Array:
        return single(np.pad(rows, ((0, 0), (0, padded(len(names)) - len(names)))))

    second, last = np.zeros((len(output), 2 * LANES), np.float32), np.zeros((1, 2 * LANES), np.float32)
    second[:, 0], second[:, 1], last[0, :2] = output, -output, (1, -1)
    layers = single(widened(hidden[:-1].T).T), hidden[-1], second, np.zeros(2 * LANES, np.float32)
    scaling = widened(np.array([1 / old["floors"], 1 / old["spreads"], -old["centres"] / old["spreads"]]))
    return Ranker(names, scaling, (Network(*layers, last, widened(direct[None, :-1]), direct[-1:]),))


def _timeline(old: dict[str, Any], graph: Graph) -> Timeline:
    """Format 2 kept each link's first and last contact and their number. Those between are spread evenly."""
    unit = None if old["has_dates"] else unix_second(old["now"])  # it held Unix times in their own units
    now, period = old["now"] / (unit or 1), old["period"] / (unit or 1)
    owners, spans = graph.neighbours.owners(), old["links"].astype(np.float64)
    counts = spans[:, COUNT].astype(np.int64) * (owners < graph.neighbours.indices)
    rows = Rows(starts_of(counts), np.arange(len(counts)).repeat(counts))
    entries, places = rows.indices, rows.places()
    first, last = spans[entries, FIRST], spans[entries, LAST]
    ages = first + (last - first) * places / np.maximum(counts[entries] - 1, 1)
    ends, ways = np.array([owners[entries], graph.neighbours.indices[entries]]), graph.neighbours.data[entries]
    sources, targets = np.where((ways == IN) | ((ways == BOTH) & (places % 2 == 1)), ends[::-1], ends)
    contacts = ContactLog(sources, targets, now - ages * period, old["has_dates"] or unit is not None)
    return Timeline(contacts, now, period, old["activity"], old["nodes"], old["links"])
