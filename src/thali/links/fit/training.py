"""LinkModel's fit of one relation: train a ranker to find hidden links, then describe the whole graph."""

import numpy as np

from thali.data.features import Features
from thali.engine.examples import Examples
from thali.engine.explanations import importances
from thali.engine.family import feature_names
from thali.engine.pipeline import Engine
from thali.engine.ranker import Ranker
from thali.errors import counted, warn
from thali.links.features._factors import WIDE
from thali.links.features.communities import Communities
from thali.links.features.content import NodeContent
from thali.links.features.degrees import Degrees
from thali.links.features.factors import SpectralFactors, neighbour_sums
from thali.links.features.node_attributes import NodeAttributes
from thali.links.features.pair_attributes import PairAttributes
from thali.links.features.paths import Paths
from thali.links.fit.content import learn_content
from thali.links.fit.examples import Describe, Families, Fold, train
from thali.links.fit.forecast import DatedGraph, with_forecaster
from thali.links.fit.inputs import GraphData
from thali.links.record.contacts import ContactLog
from thali.links.record.graph import IN, OUT, Graph
from thali.links.record.scorers import EngineScorer
from thali.model.run import Run
from thali.numerics.arrays import Array, joined
from thali.numerics.streams import generator

LEAST_LINKS = 50  # fewer cannot teach the ranker more than a formula knows
_FOLDS = 10
HIDDEN_SHARE = 1 / _FOLDS  # a score is the log-odds that a pair is one of this share of the links, missing
_NODES = 8000  # that give examples, over all folds
_COLD_NODES = 1500  # that ask for cold partners, and cold ones that ask
_FORMULAS = {
    "Adamic-Adar": "paths: Adamic-Adar",
    "L3": "paths: 3 steps, powers 0.5 and 0.5",
    "degree product": "degrees: product",
}
_SPLIT, _FAMILIES, _EXAMPLES, _RANKER, _VARIETY, _COLD = range(6)  # labels of random streams


def learn(inputs: GraphData, graph: Graph, run: Run) -> EngineScorer:
    has_tables = inputs.node_features is not None or inputs.pair_features is not None
    if fallback := _fallback(graph, has_tables):
        reason, formula = fallback
        unused = ", which does not use the side tables" if has_tables else ""
        warn(f"{reason}, so pairs are scored by a plain formula{unused}: {formula}.")
        run.fact("scores", f"{formula} (a plain formula)")
        return formula_scorer(formula, Communities.fit(graph, run.workers), graph)

    pairs = None if inputs.pair_features is None else PairAttributes.fit(inputs.pair_features, graph)
    attributes, contents = _of_both_ends(inputs.node_features, graph), learn_content(inputs, graph)

    def describe(visible: Graph, number: int) -> Families:
        rng = generator(run.seed, _FAMILIES, number)
        spectral = SpectralFactors.fit(visible, rng, run.workers)
        families = (
            Communities.fit(visible, run.workers),
            spectral,
            None if attributes is None else NodeAttributes.fit(attributes, visible, rng),
            *(NodeContent.fit(items, way, visible, spectral.factors) for way, items in contents.items()),
            None if pairs is None else pairs.hiding(graph, visible, rng),
            Paths(graph.kind),
            Degrees(graph.directed),
        )
        return tuple(family for family in families if family is not None)

    non_links = inputs.graph(-1)
    known = non_links if non_links.n_links else None
    examples = run.once("Hiding links to learn from", Examples, lambda: _examples(graph, known, describe, run))
    if contents and known is None:
        examples = run.once(
            "Hiding nodes to learn from", Examples, lambda: _with_cold(examples, graph, [*contents], describe, run)
        )
    families = run.once("Finding communities", Families, lambda: describe(graph, _FOLDS))
    ranker = run.once("Training the ranker", Ranker, lambda: train(examples, feature_names(families), _RANKER, run))
    for family, share in importances(ranker, examples, feature_names(families)).items():
        run.fact(f"importance of {family}", f"{share:.0%}")
    engine = Engine(families, ranker)
    if known is None and (log := ContactLog.of(inputs.links)):  # listed non-links ask which pairs are links, not when
        engine = with_forecaster(engine, DatedGraph.of(graph, log, inputs.node_features is not None), describe, run)
    run.fact("scores", "learned from " + ", ".join(dict.fromkeys(family.name for family in engine.families)))
    return EngineScorer(engine)


def formula_scorer(formula: str, communities: Communities, graph: Graph) -> EngineScorer:
    families = (communities, Paths(graph.kind), Degrees(graph.directed))
    return EngineScorer(Engine(families, Ranker.linear({_FORMULAS[formula]: 1.0})))


def node_vectors(graph: Graph, communities: Communities, run: Run) -> Array:
    """Return random sketches of each node's neighbours and their communities: near for nodes with like neighbours."""
    rng = generator(run.seed, _VARIETY)
    codes = rng.standard_normal((len(communities.volumes), WIDE), np.float32)
    sketches = rng.standard_normal((graph.n_nodes, WIDE), np.float32)
    sketches += codes[communities.labels[:, 0]] / 2
    sketches /= np.sqrt(graph.neighbours.sizes + 1, dtype=np.float32)[:, None]
    sketches += neighbour_sums(graph.neighbours, sketches, run.workers)
    return sketches


def _of_both_ends(features: Features | None, graph: Graph) -> Features | None:
    """Attributes can attract each other only if both ends of a link have some."""
    if features is None or not all(features.rows.sizes[graph.partners(way)].any() for way in (OUT, IN)):
        return None
    return features


def _fallback(graph: Graph, has_tables: bool) -> tuple[str, str] | None:
    """Return why nothing can be learned and which formula to use, if so."""
    formula = "L3" if graph.bipartite else "Adamic-Adar"
    if graph.n_links == graph.n_pairs:
        return "Every possible link is present, which leaves nothing to learn or to suggest", formula
    if graph.n_links < LEAST_LINKS:
        size = counted(graph.n_links, "link")
        return f"A graph of {size} is too small to learn from (it takes {LEAST_LINKS})", formula
    degrees = graph.neighbours.sizes
    if not has_tables and not (np.repeat(degrees > 1, degrees) & (degrees > 1)[graph.neighbours.indices]).any():
        return "Every link is some node's only one, as in a star, which leaves nothing to learn", "degree product"
    return None


def _examples(graph: Graph, non_links: Graph | None, describe: Describe, run: Run) -> Examples:
    """Hide one tenth of the links after another, until enough nodes have given examples."""
    tenths = generator(run.seed, _SPLIT).permutation(graph.n_links) % _FOLDS
    parts, n_nodes = [], 0
    for number in range(_FOLDS):
        fold = Fold.of(graph, tenths == number, non_links)
        rng = generator(run.seed, _EXAMPLES, number)
        parts.append(fold.examples(describe(fold.visible, number), _NODES - n_nodes, rng, run.workers))
        n_nodes += len(parts[-1].sizes)
        if n_nodes >= 0.8 * _NODES:
            break
    return joined(parts)


def _with_cold(examples: Examples, graph: Graph, ways: list[int], describe: Describe, run: Run) -> Examples:
    """Hide all the links of a tenth of the nodes with content, and look for those links from both ends.

    These requests teach only an order, since they say nothing of how many links a node with none is missing.
    """
    rng, (sources, targets) = generator(run.seed, _COLD), graph.links()
    is_cold = np.any([graph.partners(way) for way in ways], axis=0) & (rng.random(graph.n_nodes) < HIDDEN_SHARE)
    is_hidden, is_across = is_cold[sources] | is_cold[targets], is_cold[sources] != is_cold[targets]
    if not 0 < is_across.sum() <= is_hidden.sum() < graph.n_links / 2:
        return examples
    visible = graph.with_only(sources[~is_hidden], targets[~is_hidden])
    families, parts = describe(visible, _FOLDS + 1), [examples]
    for present in is_cold, ~is_cold:
        is_found = is_across & (present[targets] | (not graph.directed))
        if is_found.any():
            fold = Fold(graph, visible, graph.with_only(sources[is_found], targets[is_found]), None, present)
            cold = fold.examples(families, _COLD_NODES, rng, run.workers, asking=~present)
            parts.append(cold._replace(counts=np.zeros_like(cold.counts)))
    return joined(parts)
