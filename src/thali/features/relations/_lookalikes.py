"""The kernel that finds items which are bought with the same things."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel
from thali.numerics.rows import Ragged


@kernel
def find_lookalikes(
    contexts: Ragged, kept_by: Ragged, shares: Array, first: int, least: float, lookalikes: Ragged, expected: Array
) -> None:
    """List, for each item from `first` on, the others whose context has a cosine above `least` with its own.

    `kept_by` is `contexts` transposed. Their values are the unit weights; `shares` has a row for each of the two, with
    each entry's count over the root of the partner's. So `expected` gets how often two lookalikes would meet, were
    they independent within the baskets of one partner: the one for which that is most.
    """
    n_items = len(contexts.starts) - 1
    cosines, shared = np.zeros(n_items, np.float32), np.zeros(n_items, np.float32)
    kept = 0
    for row in range(len(lookalikes.starts) - 1):
        item = first + row
        start = found = kept
        for entry in range(contexts.starts[item], contexts.starts[item + 1]):
            partner, weight, share = contexts.indices[entry], contexts.values[entry], shares[0, entry]
            for link in range(np.uint64(kept_by.starts[partner]), np.uint64(kept_by.starts[partner + 1])):
                other = np.uint32(kept_by.indices[link])
                lookalikes.indices[np.uint64(found)] = other
                found += cosines[other] == 0
                cosines[other] += weight * kept_by.values[link]
                shared[other] = max(shared[other], share * shares[1, link])
        for entry in range(start, found):
            other = np.uint32(lookalikes.indices[entry])
            if cosines[other] > least and other != item:
                lookalikes.indices[kept], lookalikes.values[kept] = other, cosines[other]
                expected[kept] = shared[other]
                kept += 1
            cosines[other] = shared[other] = 0
        lookalikes.starts[row + 1] = kept
