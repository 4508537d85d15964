"""The leading singular vectors of who rated what, by subspace iteration. They give the sampler its implicit
features and its start, and the lists their choice term."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.linear import orthonormal, principal_axes
from thali.ratings.grouped import Grouped, partner_sums


def damping(counts: Array) -> Array:
    """Return the factor on a user's or an item's entries, without which the busiest few would fill the spectrum."""
    return (np.maximum(counts, 1) ** -0.25).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Singular vectors of the damped matrix, each row multiplied by its damping once more, as sums over them need."""

    users: Array
    items: Array
    strengths: Array  # the squared singular values, largest first

    @classmethod
    def of(
        cls,
        by_user: Grouped,
        by_item: Grouped,
        start: Array,
        passes: int,
        level_weights: Array | None = None,
    ) -> Self:
        """Refine `start` (items x rank). The matrix's entries are ones, or the weights of their ratings' levels."""
        user_scale, item_scale = damping(by_user.sizes)[:, None], damping(by_item.sizes)[:, None]
        items = start
        for _ in range(passes):
            users = user_scale * orthonormal(user_scale * partner_sums(by_user, items, level_weights))
            image = item_scale * partner_sums(by_item, users, level_weights)
            strengths, axes = principal_axes(image)
            items = item_scale * (image @ (axes / np.sqrt(strengths)))
        return cls(users @ axes, items, strengths)
