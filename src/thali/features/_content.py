"""Sparse products of TF-IDF rows: with given items, and with all through an inverted index."""

from typing import Any

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel

PROFILES = 4  # weightings of a request's sources
_PEAK_SOURCES = 5


@kernel
def match_tokens(
    tokens: Any, fields: Array, sources: Any, starts: Array, items: Array, sums: Array, out: Array
) -> None:
    """Add to `out[row, field]` an item's product with each weighted sum of its request's sources, then with their peak.

    `fields` gives each token's field. `sums` holds PROFILES + 1 zeros for each token, before and after.
    """
    bounds, held, values = tokens
    for request in range(len(starts) - 1):
        entries = range(sources.starts[request], sources.starts[request + 1])
        for entry in entries:
            for at in range(bounds[sources.indices[entry]], bounds[sources.indices[entry] + 1]):
                for way in range(PROFILES):
                    sums[held[at], way] += values[at] * sources.values[entry, way]
                sums[held[at], PROFILES] = max(sums[held[at], PROFILES], values[at])
        for row in range(starts[request], starts[request + 1]):
            for at in range(bounds[items[row]], bounds[items[row] + 1]):
                if sums[held[at], PROFILES] > 0:
                    for way in range(PROFILES + 1):
                        out[row, fields[held[at]], way] += values[at] * sums[held[at], way]
        for entry in entries:
            for at in range(bounds[sources.indices[entry]], bounds[sources.indices[entry] + 1]):
                for way in range(PROFILES + 1):
                    sums[held[at], way] = 0


@kernel
def search_tokens(queries: Any, holders: Any, most: int, sums: Array, out: Any) -> None:
    """List the items that share a token with each query, with their products. `sums` holds a zero for each item.

    Of a token's holders only the first `most` are read.
    """
    count = 0
    for query in range(len(queries.starts) - 1):
        for entry in range(queries.starts[query], queries.starts[query + 1]):
            first = holders.starts[queries.indices[entry]]
            for at in range(first, min(holders.starts[queries.indices[entry] + 1], first + most)):
                item = holders.indices[at]
                out.indices[count] = item
                count += sums[item] == 0
                sums[item] += queries.values[entry] * holders.values[at] + np.float32(1e-12)
        for at in range(out.starts[query], count):
            out.values[at], sums[out.indices[at]] = sums[out.indices[at]], 0
        out.starts[query + 1] = count


@kernel
def match_dense(of_sources: Array, of_targets: Array, sources: Any, starts: Array, items: Array, out: Array) -> None:
    """Like `match_tokens`, for vectors. The peak is the largest product with one of the first few sources."""
    width = of_sources.shape[1]
    sums = np.empty((PROFILES, width), np.float32)
    for request in range(len(starts) - 1):
        first, stop = sources.starts[request], sources.starts[request + 1]
        for way in range(PROFILES):
            for at in range(width):
                sums[way, at] = 0
            for entry in range(first, stop):
                source, weight = sources.indices[entry], sources.values[entry, way]
                for at in range(width):
                    sums[way, at] += weight * of_sources[source, at]
        for row in range(starts[request], starts[request + 1]):
            item = items[row]
            for way in range(PROFILES):
                product = np.float32(0)
                for at in range(width):
                    product += sums[way, at] * of_targets[item, at]
                out[row, way] = product
            for entry in range(first, min(stop, first + _PEAK_SOURCES)):
                source, product = sources.indices[entry], np.float32(0)
                for at in range(width):
                    product += of_sources[source, at] * of_targets[item, at]
                out[row, PROFILES] = max(out[row, PROFILES], product)
