"""The kernel that scores pairs by their factors."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel
from thali.numerics.simd import LANES, load, total

WIDE = 4 * LANES  # components: a row stays in four vector registers


@kernel
def band_products(senders: Array, receivers: Array, bands: Array, sources: Array, targets: Array, out: Array) -> None:
    """Set `out` to the products of each pair's two rows, under each row of weights in `bands`."""
    for pair in range(len(sources)):
        own, other = np.int64(sources[pair]) * WIDE, np.int64(targets[pair]) * WIDE
        a = load(senders, own) * load(receivers, other)
        b = load(senders, own + LANES) * load(receivers, other + LANES)
        c = load(senders, own + 2 * LANES) * load(receivers, other + 2 * LANES)
        d = load(senders, own + 3 * LANES) * load(receivers, other + 3 * LANES)
        for band in range(len(bands)):
            at = band * WIDE
            low = a * load(bands, at) + b * load(bands, at + LANES)
            out[pair, band] = total(low + c * load(bands, at + 2 * LANES) + d * load(bands, at + 3 * LANES))
