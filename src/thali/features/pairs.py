"""Co-occurrence counts: for each pair of items, the summed weights of the groups that hold both.

A group is a basket, or a user's items. Pairs are counted for a block of items at a time, so memory never follows the
square of the catalogue.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from thali.features._pairs import add_rows, count_pairs
from thali.numerics.arrays import Array, single, starts_of
from thali.numerics.columns import transposed
from thali.numerics.rows import Ragged, Rows
from thali.numerics.threads import balanced_blocks
from thali.selection.top import top_entries

BLOCK_PAIRS = 500_000  # that one block of items may list
_NO_LIMIT = 2**31


@dataclass(frozen=True, eq=False)
class PairCounter:
    """Groups of distinct items, indexed for counting. Threads may share it, and it can be sent to a cluster."""

    groups: Rows
    holders: Rows  # each item's groups
    weights: Array  # float32, groups x kinds of weight. A group whose first weight is not above 0 is skipped
    limits: tuple[int, int]
    bounds: Array  # on the number of each item's partners

    @classmethod
    def of(
        cls, groups: Rows, n_items: int, weights: Array, *, most_groups: int = _NO_LIMIT, most_members: int = _NO_LIMIT
    ) -> Self:
        """`weights` has a number for each group, or a row of a few, which are all summed in one pass.

        An item in `most_groups` groups or more, and a group of `most_members` or more, is read at a stride, and what
        is read counts for what is skipped. That makes the work linear in the data.
        """
        groups = Rows(groups.starts, groups.indices)
        holders, sizes = transposed(groups, n_items)[0], np.minimum(groups.sizes, most_members)
        bounds = np.minimum(np.diff(starts_of(sizes[holders.indices])[holders.starts]), n_items)
        weights = single(weights if weights.ndim == 2 else weights[:, None])
        return cls(groups, holders, weights, (int(most_groups), int(most_members)), bounds)

    def blocks(self) -> list[slice]:
        return item_blocks(self.bounds)

    def count(self, items: slice) -> Rows:
        """Return all partners of a block of items, in no order. The values are sums: pairs x kinds of weight."""
        groups, holders, width = self.groups, self.holders, self.weights.shape[1]
        found = _buffer(items.stop - items.start, int(self.bounds[items].sum()), width)
        weighted = Ragged(groups.starts, groups.indices, self.weights)
        count_pairs(weighted, (holders.starts, holders.indices), items.start, self.limits, (0,) * width, found)
        return found.rows()

    def top(self, items: slice, k: int, scales: Array) -> Rows:
        """Like `count`, for each item's k best partners by their first sum times their scale, best first."""
        pairs = self.count(items)
        return best_pairs(pairs, pairs.data[:, 0] * scales.take(pairs.indices), k)


def item_blocks(bounds: Array) -> list[slice]:
    """Cut the items into blocks, given bounds on their partners. A block also pays for a buffer of all items."""
    return balanced_blocks(starts_of(bounds + 1), max(BLOCK_PAIRS, 4 * len(bounds)))


def best_pairs(pairs: Rows, scores: Array, k: int) -> Rows:
    """Return each row's k entries with the highest scores, best first, and none whose score is -inf."""
    starts, best = top_entries(scores, pairs.starts, k)
    return Rows(starts, pairs.indices.take(best), pairs.data.take(best, axis=0))


def added(parts: Sequence[Rows], n_items: int) -> Rows:
    """Add up counts of the same rows, such as those of several shards. A row keeps the order of first appearance."""
    if len(parts) == 1:
        return parts[0]
    joined = Rows.stacked(parts)
    width = joined.data.shape[1]
    found = _buffer(len(parts[0]), len(joined.indices), width)
    add_rows(Ragged.of(joined), n_items, (0,) * width, found)
    return found.rows()


def counted_at(listed: Rows, pairs: Rows, n_items: int) -> Array:
    """Return the sums that `pairs` has for each of the `listed` entries of the same rows, or zeros."""
    zeros = np.zeros((len(listed.indices), pairs.data.shape[1]), np.float32)
    both = added([Rows(listed.starts, listed.indices, zeros), pairs], n_items)
    return both.data.take(both.starts[:-1].repeat(listed.sizes) + listed.places(), axis=0)


def replaced(rows: Rows, which: Array, new: Rows) -> Rows:
    """Put new rows in the places `which`, which ascend. The rest is copied in whole runs."""
    sizes = rows.sizes
    sizes[which] = new.sizes
    kept = zip([0, *rows.starts[which + 1].tolist()], [*rows.starts[which].tolist(), None], strict=True)
    cuts = [*new.starts.tolist(), None]
    runs = [(slice(*old), slice(first, last)) for old, first, last in zip(kept, cuts, cuts[1:], strict=False)]

    def woven(old: Array, fresh: Array) -> Array:
        return np.concatenate([part for one, other in runs for part in (old[one], fresh[other])])

    values = None if rows.values is None else woven(rows.values, new.data)
    return Rows(starts_of(sizes), woven(rows.indices, new.indices), values)


def _buffer(n_rows: int, n_pairs: int, width: int) -> Ragged:
    """The kernels write an index before they know whether it is new, so there is one spare."""
    starts = np.zeros(n_rows + 1, np.int64)
    return Ragged(starts, np.empty(n_pairs + 1, np.int32), np.empty((n_pairs, width), np.float32))
