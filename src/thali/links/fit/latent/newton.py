"""The likeliest weights for given features under a logistic loss, by Newton's method."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from thali.links.fit.latent._products import add_at_sources, add_products
from thali.links.fit.latent.cells import Batch, Cells
from thali.links.fit.latent.prior import BIAS_SCALE, VARIANCE, WeightPrior
from thali.numerics.arrays import Array, single
from thali.numerics.cancellation import stop_if_cancelled
from thali.numerics.linear import widened

_CONJUGATE_STEPS = 6
_HALVINGS = 6


@dataclass(frozen=True, eq=False)
class Regression:
    """One relation's cells. Its coefficients are a vector: the weights, row by row, and then the linear terms."""

    batch: Batch
    features: Array  # nodes x features
    wide: Array  # the same, padded
    columns: Array  # linear terms x cells
    symmetric: bool
    means: Array  # of the coefficients' prior
    precisions: Array
    costs: Array | float = 1.0  # with a margin, the loss is a hinge whose kink is rounded
    margin: float = 0.0

    @classmethod
    def of(cls, cells: Cells, batch: Batch, features: Array, prior: WeightPrior) -> Self:
        attributes = cells.attributes.columns(batch.sources, batch.targets, cells.symmetric)
        columns = np.vstack([np.ones(len(attributes), np.float32), attributes.T])
        is_own = np.eye(features.shape[1], dtype=bool).reshape(-1)
        means, variances = prior.moments(is_own)
        variances = variances * np.where(cells.symmetric & ~is_own, 2, 1)  # such a weight stands twice
        variances = np.concatenate([variances, [VARIANCE * BIAS_SCALE**2], np.full(attributes.shape[1], VARIANCE)])
        means = np.append(means, np.zeros(len(columns)))
        return cls(batch, features, widened(features), columns, cells.symmetric, means, 1 / variances)

    def split(self, coefficients: Array) -> tuple[Array, Array]:
        count = self.features.shape[1]
        return coefficients[: count**2].reshape(count, count), coefficients[count**2 :]

    def scores(self, coefficients: Array) -> Array:
        weights, linear = self.split(single(coefficients))
        scores = np.dot(linear, self.columns)
        add_products(self.batch, self.wide, widened(self.features @ weights), scores)
        return scores

    def objective(self, coefficients: Array, scores: Array) -> float:
        """Return minus the log of likelihood times prior, without the prior's normaliser."""
        shortfalls = self.margin - self.batch.signs * scores
        losses = np.maximum(shortfalls, 0) + np.log1p(np.exp(-np.minimum(np.abs(shortfalls), 30)))
        penalty = self.precisions @ (coefficients - self.means) ** 2 / 2
        return float(np.sum(self.costs * losses, dtype=np.float64) + penalty)

    def curvatures(self, scores: Array) -> Array:
        """Return the diagonal of the likelihood's Hessian in the weights, roughly so if they are symmetric."""
        curvatures = self._outer(self._derivatives(scores)[1])
        return curvatures + (curvatures.T - np.diag(curvatures.diagonal())) * self.symmetric

    def stepped(self, coefficients: Array) -> tuple[Array, Array]:
        """Return better coefficients, and their scores."""
        stop_if_cancelled()
        scores = self.scores(coefficients)
        residuals, slopes = self._derivatives(scores)
        gradient = self._pulled(residuals) - self.precisions * (coefficients - self.means)
        step, before = self._solved(slopes, gradient), self.objective(coefficients, scores)
        change = self.scores(step)
        for _ in range(_HALVINGS):
            if self.objective(coefficients + step, scores + change) <= before:
                return coefficients + step, scores + change
            step, change = step / 2, change / 2
        return coefficients, scores

    def _derivatives(self, scores: Array) -> tuple[Array, Array]:
        """Return how fast each cell's loss falls with its score, and its second derivative."""
        misses = (1 + np.tanh((self.margin - self.batch.signs * scores) / 2)) / 2
        return self.costs * self.batch.signs * misses, self.costs * misses * (1 - misses)

    def _outer(self, values: Array) -> Array:
        """Return the sum of each cell's value times the outer product of its ends' features."""
        sums = np.zeros_like(self.wide)
        add_at_sources(self.batch, single(values), self.wide, sums)
        return self.features.T @ sums[:, : self.features.shape[1]]

    def _pulled(self, values: Array) -> Array:
        """Return the sum of each cell's value times the gradient of its score."""
        outer = self._outer(values)
        return np.append((outer + outer.T) / 2 if self.symmetric else outer, self.columns @ values)

    def _solved(self, slopes: Array, gradient: Array) -> Array:
        """Take conjugate gradient steps. The Hessian is about the Kronecker product of the two ends' moments."""
        from scipy.sparse.linalg import LinearOperator, cg

        ridges, linear_precisions = self.split(self.precisions)
        at_nodes = (np.bincount(nodes, slopes, len(self.features)) for nodes in self.batch[:2])
        ends = [(self.features.T * each) @ self.features / np.sqrt(slopes.sum() + 1) for each in at_nodes]
        ends = [(ends[0] + ends[1]) / 2] * 2 if self.symmetric else ends
        ridge = np.diag(np.sqrt(ridges.sum(axis=0) / max(len(ridges), 1)))
        rows, columns = (np.linalg.inv(end + ridge) for end in ends)
        linear_precisions = linear_precisions + self.columns**2 @ slopes

        def eased(vector: Array) -> Array:
            weights, linear = self.split(vector)
            return np.append(rows @ weights @ columns, linear / linear_precisions)

        def curved(vector: Array) -> Array:
            return self._pulled(slopes * self.scores(vector)) + self.precisions * vector

        hessian, inverse = (LinearOperator((len(gradient),) * 2, each, dtype=np.float64) for each in (curved, eased))
        return cg(hessian, gradient, M=inverse, maxiter=_CONJUGATE_STEPS)[0]
