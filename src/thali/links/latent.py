"""The base class of the papers' link models, with the arrays that they learn."""

from dataclasses import dataclass

import numpy as np

from thali.errors import counted, option, warn
from thali.links.base import LinkBase
from thali.links.fit.inputs import GraphData
from thali.links.fit.latent.cells import Cells
from thali.links.fit.latent.search import MOST_RELATIONS
from thali.links.record.graph import Graph
from thali.links.record.latent import LatentFeatures
from thali.links.record.scorers import LatentScorer, Scorer
from thali.model.run import Run
from thali.model.settings import setting
from thali.numerics.arrays import Array


@dataclass(kw_only=True, eq=False)
class LatentLinkModel(LinkBase):
    """A model of binary latent features. A subclass only trains them, in `_train`."""

    max_features: int = setting(32, least=1, most=512)

    @property
    def n_features_(self) -> int:
        """The number of features that some node more likely holds than not."""
        return self._latent.n_used

    @property
    def memberships_(self) -> Array:
        """Nodes x features: the chance that a node holds a feature. Rows are `nodes_`, then a bipartite `targets_`."""
        return self._latent.memberships.astype(np.float64)

    @property
    def weights_(self) -> Array:
        """Relations x features x features: what a source's feature and a target's add to a pair's score."""
        return self._latent.mean_weights()

    @property
    def attribute_weights_(self) -> Array:
        """Relations x terms: the bias, then the weights of the source's attributes, the target's, their products and
        the pair's own."""
        return np.dstack([self._latent.biases, self._latent.attribute_weights]).mean(axis=0, dtype=np.float64)

    @property
    def _latent(self) -> LatentFeatures:
        scorer = self._record.scorer
        assert isinstance(scorer, LatentScorer)
        return scorer.latent

    def _train(self, cells: Cells, run: Run) -> LatentFeatures:
        raise NotImplementedError

    def _learn(self, inputs: GraphData, graph: Graph, run: Run) -> tuple[Scorer, Array]:
        latent = self._train(inputs.cells(), run)
        if latent.n_used == self.max_features and inputs.n_relations <= MOST_RELATIONS:
            warn(
                f"{type(self).__name__} reached its cap of {counted(latent.n_used, 'feature')}, so the data did not "
                f"decide their number. Raise {option('max_features')}."
            )
        return latent_scorer(latent)


def latent_scorer(latent: LatentFeatures) -> tuple[Scorer, Array]:
    memberships = latent.memberships
    return LatentScorer(latent), memberships - memberships.mean(axis=0)
