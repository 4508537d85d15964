"""The kernels that read the neighbours of a cart's items."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.rows import Ragged

SHARES, PLAIN_SHARES, BEST_SHARE, COSINE, CONFIDENCE, MOST, NEXT_COSINE, SQUARES, REVERSE, MET = range(10)
_ZERO, _ONE = np.float32(0), np.float32(1)


@inline
def _share(count: np.float32, split: np.float32, scale: np.float32, discount: np.float32) -> np.float32:
    """The chance that the partner is the next item, were this one alone in the cart."""
    return split * scale * (_ONE - discount / count)


@kernel
def smooth(
    neighbours: Ragged, scales: Array, discount: np.float32, carts: Ragged, totals: Array, chances: Array
) -> None:
    """Mix the neighbours' shares, times each cart's value, into `chances`, whose rows go from `totals` to about 1."""
    for cart in range(len(totals)):
        held, counted = carts.indices[carts.starts[cart] : carts.starts[cart + 1]], _ZERO
        for item in held:
            for entry in range(np.uint64(neighbours.starts[item]), np.uint64(neighbours.starts[item + 1])):
                counted += _share(neighbours.values[entry, 0], neighbours.values[entry, 1], scales[item, 0], discount)
        factor = max(_ONE - counted * carts.values[cart], np.float32(0.01)) / totals[cart]
        for other in range(chances.shape[1]):
            chances[cart, other] *= factor
        for item in held:
            scale = scales[item, 0] * carts.values[cart]
            for entry in range(np.uint64(neighbours.starts[item]), np.uint64(neighbours.starts[item + 1])):
                share = _share(neighbours.values[entry, 0], neighbours.values[entry, 1], scale, discount)
                chances[cart, np.uint32(neighbours.indices[entry])] += share
        for item in held:
            chances[cart, item] = 0


@kernel
def gather(
    neighbours: Ragged, scales: Array, discount: np.float32, carts: Ragged, found: Ragged, places: Array
) -> None:
    """Fill the values of each cart's `found` items. `places` holds a zero for each item, before and after.

    An item's `scales` turn its sums into a share, a plain share, a cosine and a confidence.
    """
    out = found.values
    for cart in range(len(found.starts) - 1):
        for at in range(found.starts[cart], found.starts[cart + 1]):
            places[found.indices[at]] = at + 1
        for item in carts.indices[carts.starts[cart] : carts.starts[cart + 1]]:
            for entry in range(np.uint64(neighbours.starts[item]), np.uint64(neighbours.starts[item + 1])):
                other = np.uint32(neighbours.indices[entry])
                if not places[other]:
                    continue
                row = np.uint32(places[other] - 1)
                count, split = neighbours.values[entry, 0], neighbours.values[entry, 1]
                share = _share(count, split, scales[item, 0], discount)
                cosine = np.sqrt(count * split) * scales[item, 2] * scales[other, 2]
                out[row, SHARES] += share
                out[row, PLAIN_SHARES] += (count - discount) * scales[item, 1]
                out[row, BEST_SHARE] = max(out[row, BEST_SHARE], share)
                out[row, NEXT_COSINE] = max(out[row, NEXT_COSINE], min(out[row, COSINE], cosine))
                out[row, COSINE] = max(out[row, COSINE], cosine)
                out[row, SQUARES] += cosine * cosine
                out[row, CONFIDENCE] = max(out[row, CONFIDENCE], (count - discount) * scales[item, 3])
                out[row, REVERSE] = max(out[row, REVERSE], (count - discount) * scales[other, 3])
                out[row, MOST] = max(out[row, MOST], count)
                out[row, MET] += _ONE
        for at in range(found.starts[cart], found.starts[cart + 1]):
            places[found.indices[at]] = 0
