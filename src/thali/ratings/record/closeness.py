"""How close each item is to each other, in the two ways by which a dislike spreads."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from thali.features.fields import unit
from thali.numerics.arrays import Array, single
from thali.numerics.keys import pack, run_starts
from thali.numerics.linear import widened
from thali.numerics.rows import Rows
from thali.numerics.threads import blocks
from thali.ratings.record.ease import Ease
from thali.ratings.record.panels import panels
from thali.selection.top import top_n

_LEAST_COSINE = -0.25  # next to no two items' embeddings are further apart
_NEAR_COSINE, _NEAREST = 0.55, 16
_MOST_SOURCES, _MOST_TARGETS = 20_000, 2048  # the most rated items, which are compared by their cosine
_BLOCK_ITEMS = 256


@dataclass(frozen=True, eq=False)
class Closeness:
    rows: Array  # the product of two is the cosine of the items' embeddings, less about the lowest that it can be
    panels: Array  # of those rows
    neighbours: Rows  # the items with a positive pair term, and the nearest by cosine. The values are ones

    @classmethod
    def of(cls, embeddings: Array, ease: Ease) -> Self:
        vectors, by_count = unit(embeddings), np.argsort(-ease.counts, kind="stable").astype(np.int32)
        sources, targets = by_count[:_MOST_SOURCES], by_count[:_MOST_TARGETS]
        keys, columns = [ease.partners.keys()], vectors[targets].T
        for block in blocks(len(sources), _BLOCK_ITEMS):
            nearest = top_n(vectors[sources[block]] @ columns, _NEAREST + 1)  # the first may be the item itself
            nearest = nearest.where(nearest.data >= _NEAR_COSINE)
            keys.append(pack(sources[block][nearest.owners()], targets[nearest.indices]))
        pairs = np.sort(np.concatenate(keys))
        pairs = pairs[run_starts(pairs)]
        rows = widened(np.column_stack([vectors, np.full(len(vectors), (-_LEAST_COSINE) ** 0.5)]))
        return cls(rows, panels(rows), Rows.from_keys(pairs, len(vectors), single(np.ones(len(pairs)))))
