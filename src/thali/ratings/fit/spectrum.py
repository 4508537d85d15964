"""The leading singular vectors of who rated what, by subspace iteration. They give the sampler its implicit
features and its start, and the lists their EASE term."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.linear import leading_subspace, orthonormal, principal_axes
from thali.ratings.fit.grouped import Grouped, partner_sums
from thali.ratings.record.ease import damping


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Singular vectors of the damped matrix. Each row is stored times its damping, so that a plain sum over a
    history projects that history."""

    users: Array
    items: Array
    strengths: Array  # the squared singular values, largest first

    @classmethod
    def of(
        cls, by_user: Grouped, by_item: Grouped, start: Array, passes: int, level_weights: Array | None = None
    ) -> Self:
        """Refine `start` (items x rank). The matrix's entries are ones, or the weights of their ratings' levels."""
        user_scale, item_scale = damping(by_user.sizes)[:, None], damping(by_item.sizes)[:, None]

        def users_of(items: Array) -> Array:
            return user_scale * orthonormal(user_scale * partner_sums(by_user, item_scale * items, level_weights))

        def items_of(users: Array) -> Array:
            return item_scale * partner_sums(by_item, users, level_weights)

        users = users_of(leading_subspace(lambda items: items_of(users_of(items)), start / item_scale, passes - 1))
        strengths, axes = principal_axes(image := items_of(users))
        return cls(users @ axes, item_scale * (image @ (axes / np.sqrt(strengths))), strengths)
