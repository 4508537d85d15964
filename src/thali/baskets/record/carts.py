"""Carts as shoppers have them on the way to a whole basket. The ranker learns from these, and evaluation asks them."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.rows import Rows

WHOLE = 2**31  # a cart size that leaves out only one item
CART_SIZES = (1, 3, WHOLE)


def cut_carts(baskets: Rows, sizes: Array | int, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """Split each basket into a random cart of at most its entry of `sizes`, and the rest, which is never empty."""
    owners = baskets.owners()
    shuffled = Rows(baskets.starts, baskets.indices[np.argsort(owners + rng.random(len(owners)))])
    in_cart = shuffled.places() < np.minimum(sizes, baskets.sizes - 1)[owners]
    return shuffled.where(in_cart), shuffled.where(~in_cart)
