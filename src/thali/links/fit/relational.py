"""Several relations on a sparse graph: paths say whether a pair is linked, and latent features say how.

A few dozen binary features cannot single out one node's partners among thousands, but they can tell its kind.
"""

from dataclasses import replace

import numpy as np

from thali.links.features.base import heaviest
from thali.links.fit.latent.cells import Cells
from thali.links.fit.latent.variational import MarginPlan, fit_latent
from thali.links.fit.training import HIDDEN_SHARE
from thali.links.record.graph import Graph
from thali.links.record.scorers import EngineScorer, RelationalScorer
from thali.model.run import Run
from thali.numerics.keys import pack, unpack
from thali.numerics.streams import generator

_OTHER_RELATIONS = 4  # drawn for each link, as the relations that it is not
_USUAL = 100
_LEAST_REPEATS = 0.05


def fit_relations(any_link: EngineScorer, graph: Graph, cells: Cells, run: Run) -> RelationalScorer:
    repeats = max(cells.n_links / graph.n_links - 1, _LEAST_REPEATS)
    ends = np.concatenate([cells.targets, cells.sources])
    rows = np.concatenate([cells.relations, cells.relations + cells.n_relations * (not cells.symmetric)])
    keys, counts = np.unique(pack(rows, ends), return_counts=True)
    usual = heaviest(*unpack(keys), counts, 2 * cells.n_relations, _USUAL)
    kinds = fit_latent(_among_linked(cells, generator(run.seed)), run, MarginPlan())
    return RelationalScorer(any_link, kinds, float(np.log(HIDDEN_SHARE * repeats)), usual)


def _among_linked(cells: Cells, rng: np.random.Generator) -> Cells:
    """Return the links and, as non-links, some other relations of the same pairs."""
    count = cells.n_relations
    pairs = (cells.sources.astype(np.int64) * cells.n_nodes + cells.targets) * count
    shifts = rng.integers(count - 1, size=len(pairs)) + np.arange(min(_OTHER_RELATIONS, count - 1))[:, None]
    links = pairs + cells.relations
    keys = np.union1d(links, pairs + (cells.relations + 1 + shifts % (count - 1)) % count)
    sources, targets = (ends.astype(np.int32) for ends in np.divmod(keys // count, cells.n_nodes))
    relations = (keys % count).astype(np.int32)
    return replace(cells, sources=sources, targets=targets, relations=relations, linked=np.isin(keys, links))
