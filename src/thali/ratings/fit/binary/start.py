"""Where both of IPM3F's fits start: one feature for each dimension that stands out from the noise.

Real factors find the dimensions, and a rotation makes them as nearly binary as it can. Nothing here follows the cap on
features, unless it is reached.
"""

import numpy as np

from thali.numerics.arrays import Array, single
from thali.numerics.streams import generator
from thali.ratings.fit.alternating.loop import RatingEstimate, crowding
from thali.ratings.fit.alternating.margins import Margins
from thali.ratings.fit.observed import Observed

_FIRST_WIDTH = 32  # it doubles until some dimensions are left over
_STEPS = 12
_LEAST_SIZE = 0.53  # of a dimension's part of a score, in units of the noise over the crowding
_TRIES, _TURNS = 12, 30
_MOST_TURNED = 2000  # users on whom the rotation is sought


def binary_start(margins: Margins, most: int) -> RatingEstimate:
    """Return memberships between 0 and 1, with biases and thresholds. The loadings are left at zero."""
    limit = min(most, margins.observed.n_users, margins.observed.n_items)
    width = min(_FIRST_WIDTH, limit)
    while True:
        real = margins.start_real(width)
        for step in range(_STEPS):
            margins.update_real(real, step, traced=False)
        tastes = _whitened(real, margins.observed)
        if tastes.shape[1] < width or width == limit:
            break
        width = min(2 * width, limit)
    held = _memberships(tastes, generator(margins.run.seed, 0, 3)) if tastes.size else np.zeros((len(tastes), 1))
    items = np.pad(real.items[:, :1], ((0, 0), (0, held.shape[1])))
    return RatingEstimate(single(np.column_stack([real.users[:, 0], held])), items, real.thresholds, real.noise)


def _whitened(real: RatingEstimate, observed: Observed) -> Array:
    """Return the users' coordinates, with a variance of 1, on the dimensions that move the scores enough."""
    users, items = (rows[:, 1:] - rows[:, 1:].mean(axis=0, dtype=np.float64) for rows in (real.users, real.items))
    item_counts = observed.by_item.sizes
    reach = np.asarray(np.linalg.qr(items * np.sqrt(item_counts / item_counts.sum())[:, None], mode="r"))
    coordinates, sizes, _ = np.linalg.svd(users @ reach.T, full_matrices=False)
    root = np.sqrt(len(users))
    return coordinates[:, sizes / root > _LEAST_SIZE * real.noise / crowding(observed)] * root


def _memberships(tastes: Array, rng: np.random.Generator) -> Array:
    """Rotate the tastes to split the users most cleanly in two on every axis, and map each axis's halves to 0 and 1."""
    some = tastes[rng.permutation(len(tastes))[:_MOST_TURNED]]
    _, turn = max((_quantised(some, rng) for _ in range(_TRIES)), key=lambda found: found[0])
    points = tastes @ turn
    low, high = _halves(points)
    held = ((points - low) / np.maximum(high - low, 1e-6)).clip(0, 1)
    return np.where(held.mean(axis=0) > 0.5, 1 - held, held)


def _quantised(points: Array, rng: np.random.Generator) -> tuple[float, Array]:
    """Split and rotate in turn (iterative quantisation). Return the quality of the split, and the rotation."""
    turn = np.linalg.qr(rng.normal(size=(points.shape[1],) * 2))[0]
    for _ in range(_TURNS):
        low, high = _halves(turned := points @ turn)
        left, sizes, right = np.linalg.svd(points.T @ np.where(2 * turned > low + high, high, low))
        turn = left @ right
    return float(sizes.sum()), turn


def _halves(points: Array) -> tuple[Array, Array]:
    """Return the two means that each column splits into."""
    low = high = np.zeros(points.shape[1])
    totals = points.sum(axis=0)
    for _ in range(3):
        is_high = 2 * points > low + high
        counts, sums = is_high.sum(axis=0), (points * is_high).sum(axis=0)
        low, high = (totals - sums) / np.maximum(len(points) - counts, 1), sums / np.maximum(counts, 1)
    return low, high
