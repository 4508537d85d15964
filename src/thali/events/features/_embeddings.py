"""How well an item's vector matches a weighted sum of a person's."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel
from thali.numerics.quantized import Quantized, load_codes
from thali.numerics.simd import LANES, load, prefetch, splat, store, total


@kernel
def match_vectors(targeted: Quantized, summed: Quantized, starts: Array, items: Array, weights: Array,
                  row_starts: Array, targets: Array, column: int, out: Array, sums: Array) -> None:  # fmt: skip
    """Write three columns of `out` for each column of `weights`: each target's product with its request's unit sum.

    They are over the leading eighth of the dimensions, the leading half, and all. Items past the last vector count as
    zeros. `sums` is a buffer with a vector for each column of `weights`.
    """
    (vectors, units), (sources, scales) = targeted, summed
    count, width = vectors.shape
    n_sums = weights.shape[1]
    ends = (-(-width // (8 * LANES)) * LANES, -(-width // (2 * LANES)) * LANES, width)
    for request in range(len(starts) - 1):
        for at in range(0, n_sums * width, LANES):
            store(sums, at, 0.0)
        for entry in range(starts[request], starts[request + 1]):
            item = items[entry]
            for way in range(n_sums):
                if item < count and weights[entry, way] > 1e-4:
                    weight = splat(weights[entry, way] * scales[item])
                    for at in range(0, width, LANES):
                        added = weight * load_codes(sources, item * width + at)
                        store(sums, way * width + at, load(sums, way * width + at) + added)
        for way in range(n_sums):
            square = splat(1e-20)
            for at in range(way * width, (way + 1) * width, LANES):
                square += load(sums, at) * load(sums, at)
            scale = splat(1 / np.sqrt(total(square)))
            for at in range(way * width, (way + 1) * width, LANES):
                store(sums, at, load(sums, at) * scale)
        for row in range(row_starts[request], row_starts[request + 1]):
            for at in range(0, width, 8 * LANES):
                prefetch(vectors, targets[min(row + 3, len(targets) - 1)] * width + at)
            item = targets[row]
            unit = units[min(item, count - 1)]
            for way in range(n_sums):
                product, first = splat(0), 0
                for band in range(3):
                    for at in range(first, ends[band] * (item < count), LANES):
                        product += load(sums, way * width + at) * load_codes(vectors, item * width + at)
                    out[row, column + way * 3 + band], first = unit * total(product), ends[band]
