"""MedLFRM's features. More features always lower a hinge, so the logistic model counts them."""

import numpy as np

from thali.links.fit.latent.cells import Cells
from thali.links.fit.latent.chain import Chain
from thali.links.fit.latent.cliques import add_cliques
from thali.links.fit.latent.search import MOST_RELATIONS, FeatureSearch
from thali.links.fit.latent.variational import MarginPlan, sample_size
from thali.model.run import Run
from thali.numerics.arrays import Array
from thali.numerics.streams import generator

_MANY_GROUPS = 10
_CLIQUES, _WORTH = 2, 0.8
_SAMPLED_LINKS = 2000
_CHANCE_TRIANGLES = 10


def counted_features(cells: Cells, run: Run, plan: MarginPlan) -> Array | None:
    """Return the features that a search finds, or None if the graph could use any number.

    That is so of one with far more groups than columns. It is also so where many tight groups leave cliques that the
    search does not explain, as in co-authorship.
    """
    n_groups = _least_groups(cells, generator(run.seed, 2, 1))
    if cells.n_relations > MOST_RELATIONS or n_groups > 2 * plan.max_features:
        return None
    with run.stage("Counting the features"):
        chain = Chain.of(cells, sample_size(cells), run)
        pilot = FeatureSearch(chain, plan.max_features, plan.concentration, plan.rounds / MarginPlan.rounds).best()
        count = pilot.state.n_features
        if count == plan.max_features and len(chain.cells.sources) < cells.n_known:
            return None
        wider = pilot.state.with_columns(cells, np.arange(count), count + _CLIQUES)
        n_cliques = add_cliques(chain, wider, plan.concentration, _WORTH, generator(run.seed, 2, 0))
    return None if n_groups > _MANY_GROUPS and n_cliques == _CLIQUES else pilot.features


def _least_groups(cells: Cells, rng: np.random.Generator) -> float:
    """Return how many times more neighbours a link's ends share than by chance. In k equal groups it is at most k."""
    from scipy.sparse import csr_array

    links = np.arange(len(cells.sources)) if cells.linked is None else np.flatnonzero(cells.linked)
    ends = cells.sources[links], cells.targets[links]
    matrix = csr_array((np.ones(len(links), bool), ends), shape=(cells.n_nodes, cells.n_nodes))
    matrix, chosen = matrix + matrix.T, rng.permutation(len(links))[:_SAMPLED_LINKS]
    own, other = (matrix[nodes[chosen]] for nodes in ends)
    by_chance = np.diff(own.indptr).astype(np.float64) @ np.diff(other.indptr) / cells.n_nodes
    return float((own.multiply(other).nnz - _CHANCE_TRIANGLES) / by_chance)
