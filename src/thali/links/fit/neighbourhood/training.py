"""LinkModel's fit of one relation: train a ranker to find hidden links, then describe the whole graph."""

from collections.abc import Callable
from functools import partial

import numpy as np

from thali.data.features import Features
from thali.errors import counted, warn
from thali.learning._dense import WIDE
from thali.learning.ranker import Examples, Ranker
from thali.links.fit.neighbourhood.communities import find_communities
from thali.links.fit.neighbourhood.examples import Fold
from thali.links.fit.neighbourhood.forecast import with_forecaster
from thali.links.fit.neighbourhood.spectral import neighbour_sums, spectral_factors
from thali.links.fit.neighbourhood.traits import find_traits
from thali.links.record.evidence import N_LATENT, Communities, Evidence, by_popularity
from thali.links.record.graph import Graph
from thali.links.record.pair_table import PairTable
from thali.links.record.scorers import NeighbourhoodScorer
from thali.links.record.timeline import ContactLog
from thali.model.run import Run
from thali.numerics.arrays import Array, joined
from thali.numerics.streams import generator

LEAST_LINKS = 50  # fewer cannot teach the ranker more than a formula knows
_FOLDS = 10
HIDDEN_SHARE = 1 / _FOLDS  # a score is the log-odds that a pair is one of this share of the links, missing
_NODES = 8000  # that give examples, over all folds
_VALIDATION = 0.25  # of those nodes
_SPLIT, _EVIDENCE, _EXAMPLES, _RANKER, _VARIETY = range(5)  # labels of random streams


def learn(
    graph: Graph, non_links: Graph, features: Features | None, pairs: PairTable | None, log: ContactLog | None, run: Run
) -> NeighbourhoodScorer:
    has_tables = features is not None or pairs is not None

    def describe(visible: Graph, number: int, latent: bool = True) -> Evidence:
        rng = generator(run.seed, _EVIDENCE, number)
        return Evidence(
            find_communities(visible, run.workers),
            by_popularity(visible),
            spectral_factors(visible, rng, run.workers) if latent else None,
            None if features is None else find_traits(features, visible, rng),
            pairs,
        )

    if fallback := _fallback(graph, has_tables):
        reason, formula = fallback
        unused = ", which does not use the side tables" if has_tables else ""
        warn(f"{reason}, so pairs are scored by a plain formula{unused}: {formula}.")
        run.fact("scores", f"{formula} (a plain formula)")
        return NeighbourhoodScorer(describe(graph, _FOLDS, latent=False), formula)

    known = non_links if non_links.n_links else None
    examples = run.once(
        "Hiding links to learn from", Examples, lambda: _hidden_link_examples(graph, known, describe, run)
    )
    ranker = run.once("Weighing the evidence", Ranker, lambda: _choose_ranker(examples, run))
    latent = len(ranker.floors) == examples.columns.shape[1]
    evidence = run.once("Finding communities", Evidence, lambda: describe(graph, _FOLDS, latent))
    scorer = NeighbourhoodScorer(evidence, ranker)
    if log is None or known is not None:  # listed non-links ask which pairs are links, not which come next
        return scorer
    return with_forecaster(scorer, graph, log, partial(describe, latent=latent), run)


def likeness(graph: Graph, communities: Communities, run: Run) -> Array:
    """Return random sketches of each node's neighbours and their communities: near for nodes with like neighbours."""
    rng = generator(run.seed, _VARIETY)
    codes = rng.standard_normal((len(communities.volumes), WIDE), np.float32)
    sketches = rng.standard_normal((graph.n_nodes, WIDE), np.float32)
    sketches += codes[communities.labels[:, 0]] / 2
    sketches /= np.sqrt(graph.neighbours.sizes + 1, dtype=np.float32)[:, None]
    sketches += neighbour_sums(graph.neighbours, sketches, run.workers)
    return sketches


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


def _hidden_link_examples(
    graph: Graph, non_links: Graph | None, describe: Callable[[Graph, int], Evidence], run: Run
) -> Examples:
    """Hide one tenth of the links after another, until enough nodes have given examples."""
    tenths = generator(run.seed, _SPLIT).permutation(graph.n_links) % _FOLDS
    parts, n_nodes = [], 0
    for number in range(_FOLDS):
        fold = Fold.of(graph, tenths == number, non_links)
        rng = generator(run.seed, _EXAMPLES, number)
        parts.append(fold.examples(describe(fold.visible, number), _NODES - n_nodes, rng, run.workers))
        n_nodes += len(np.unique(parts[-1].origins))
        if n_nodes >= 0.8 * _NODES:
            break
    return joined(parts)


def _choose_ranker(examples: Examples, run: Run) -> Ranker:
    """Keep the latent features only if they lower the loss on nodes that the trial rankers did not see."""
    plain = examples._replace(columns=examples.columns[:, :-N_LATENT])
    nodes, owners = np.unique(examples.origins, return_inverse=True)
    held = generator(run.seed, _SPLIT, 1).permutation(len(nodes))[owners] < _VALIDATION * len(nodes)

    def trial(option: Examples) -> float:
        ranker = Ranker.fit(option.take(~held), generator(run.seed, _RANKER), effort=0.5)
        return float(ranker.losses(option.take(held)).mean())

    without, with_latent = trial(plain), trial(examples)
    run.fact("scores", "learned from paths" + (" and latent features" if with_latent < without else ""))
    run.fact("validation loss without latent features", without)
    run.fact("validation loss with latent features", with_latent)
    return Ranker.fit(examples if with_latent < without else plain, generator(run.seed, _RANKER))
