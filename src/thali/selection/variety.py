"""What makes two items alike, for the diversity dial."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from thali.data.features import Features
from thali.data.ids import Vocabulary
from thali.numerics.arrays import Array, expect_array
from thali.numerics.rows import Rows

_CATEGORY_SHARE = 0.8  # of the similarity of two items that both have categories


@dataclass(frozen=True, eq=False)
class Variety:
    """Each item as a dense and a sparse row, of length 1 together. Their dot product is two items' similarity."""

    vectors: Array  # float32, items x any width
    categories: Rows  # ascending, with float32 values

    @classmethod
    def of(cls, vectors: Array, features: Features | None = None, items: Vocabulary | None = None) -> Self:
        """Build it from vectors that point the same way for like items, and any side table with the items' ids."""
        categories = Rows.empty(len(vectors)) if features is None or items is None else _categories(features, items)
        lengths = np.linalg.norm(vectors, axis=1)
        shares = np.where(lengths > 0, _CATEGORY_SHARE, 1.0) * (categories.sizes > 0)
        scales = (np.sqrt(1 - shares) / np.where(lengths > 0, lengths, 1)).astype(np.float32)
        values = np.sqrt(shares / np.maximum(categories.sizes, 1)).astype(np.float32)[categories.owners()]
        return cls(
            np.ascontiguousarray(vectors * scales[:, None], np.float32),
            Rows(categories.starts, categories.indices, values),
        )

    def extended(self, n_items: int) -> Self:
        """Add items at the end, up to `n_items`, that resemble nothing."""
        vectors = np.pad(self.vectors, ((0, n_items - len(self.vectors)), (0, 0)))
        return type(self)(vectors, self.categories.extended(n_items))

    def check(self, n_items: int) -> None:
        expect_array(self.vectors, "item vectors", np.float32, (n_items, None))
        self.categories.check("item categories", n_items, 2**31 - 1, np.float32)


NO_VARIETY = Variety(np.zeros((0, 1), np.float32), Rows.empty(0, np.float32))  # for lists with the dial at 0


def _categories(features: Features, items: Vocabulary) -> Rows:
    """Return each item's categories and yes/no columns, without those that only one item has, or all."""
    rows = features.aligned(items)
    least, most = np.full((2, len(features.columns)), [[np.inf], [-np.inf]], np.float32)
    np.minimum.at(least, rows.indices, rows.data)
    np.maximum.at(most, rows.indices, rows.data)
    is_most = rows.data == most[rows.indices]
    between = ~is_most & (rows.data != least[rows.indices])
    is_flag = np.bincount(rows.indices[between], minlength=len(most)) == 0
    rows = rows.where(is_most & (features.is_category | (is_flag & (least < most)))[rows.indices])
    holders = np.bincount(rows.indices)[rows.indices]
    rows = rows.where((holders > 1) & (holders < len(items)))
    return Rows.from_pairs(rows.owners(), rows.indices, len(items))
