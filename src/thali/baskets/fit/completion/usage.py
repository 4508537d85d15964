"""The statistics of the training baskets that the law of whole sets is calibrated to."""

import numpy as np

from thali.baskets.record.flic import Flic, size_ranks
from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel
from thali.numerics.rows import Ragged, Rows
from thali.numerics.threads import balanced_blocks


def usage_in(sets: Rows, flic: Flic) -> Array:
    """Add up three things over each item's baskets (3 x items): one, the size's rank, and the item's pair gain.

    The pair gain is what pair terms add to its gain, on average, when the basket's items come in a random order.
    """
    assert flic.log_size_law is not None
    usage, sizes = np.zeros((3, len(flic.utilities))), sets.sizes
    ranks, scales = size_ranks(flic.log_size_law)[sizes], flic.pair_scale(sizes) / 2
    for part in balanced_blocks(sets.starts, 500_000):
        starts = sets.starts[part.start : part.stop + 1]
        _add_usage(Ragged.of(flic.pairs), starts, sets.indices, ranks[part], scales[part], usage)
    return usage


@kernel
def _add_usage(pairs: Ragged, starts: Array, items: Array, ranks: Array, scales: Array, usage: Array) -> None:
    held = np.zeros(usage.shape[1], np.float32)
    for row in range(len(ranks)):
        basket = items[starts[row] : starts[row + 1]]
        for item in basket:
            held[item] = 1
        for item in basket:
            pair_gain = np.float32(0)
            for pair in range(pairs.starts[item], pairs.starts[item + 1]):
                pair_gain += pairs.values[pair] * held[pairs.indices[pair]]
            usage[0, item] += 1
            usage[1, item] += ranks[row]
            usage[2, item] += scales[row] * pair_gain
        for item in basket:
            held[item] = 0
