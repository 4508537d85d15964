"""What an evaluation compares: functions that score every item for each of some carts, for models and for baselines."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from thali.baskets.base import SetModel
from thali.baskets.record.sets import SetRecord
from thali.features.relations.pair_counts import BASKETS, SPLIT
from thali.numerics.arrays import Array, starts_of
from thali.numerics.rows import Rows

Scorer = Callable[[Rows], Array]
_LONG_LIST = 200
_SHRINKAGE = 10  # baskets added to a cart item's own


def scorer_of(model: SetModel, n: int, options: dict[str, Any]) -> Scorer:
    """Score by the model's record, unless list options or a subclass make other lists. Then those are judged."""
    items, kind = model._record.items, type(model)
    usual: Scorer = model._completer.log_chances
    if kind.complete is SetModel.complete and kind.complete_many is SetModel.complete_many and not options:
        return usual

    def listed(carts: Rows, length: int) -> Rows:
        ids = [items.decode(carts[row]).to_list() for row in range(len(carts))]
        if kind.complete is SetModel.complete:
            found = model.complete_many(ids, n=length, **options).sort("basket", maintain_order=True)
            sizes = np.bincount(found["basket"], minlength=len(ids))
            return Rows(starts_of(sizes), items.encode(found["item"]))
        lists = [items.encode(model.complete(cart, n=length, **options)["item"]) for cart in ids]
        return Rows(starts_of(np.array(list(map(len, lists)))), np.concatenate(lists))

    def score(carts: Rows) -> Array:
        scores = np.full((len(carts), len(items) + 1), -np.inf, np.float32)  # the last column takes cold items
        long = listed(carts, max(n, _LONG_LIST))
        if len(cut_short := np.flatnonzero(long.sizes >= _LONG_LIST)):  # the rest follow in their usual order
            rest = usual(carts.take(cut_short))
            scores[cut_short, :-1] = rest - rest.max(axis=1, keepdims=True) - 2 * max(n, _LONG_LIST)
        # The list that a user would get comes first, since a longer one need not start with it.
        for lists, offset in (long, n), (listed(carts, n), 0):
            scores[lists.owners(), lists.indices] = -offset - lists.places()
        return np.ascontiguousarray(scores[:, :-1])

    return score


def baseline_scorers(record: SetRecord, test: Rows) -> Iterator[tuple[str, Scorer]]:
    """Build the baselines from a model's own counts, so that a saved model meets the same ones as in `evaluate`."""
    sales, pairs, n_items = record.counts.sales.astype(np.float64), record.counts.pairs, len(record.items)
    if not pairs.n_baskets:  # to beat popularity alone would say nothing
        return
    yield "popularity", lambda carts: np.tile(sales, (len(carts), 1))
    asked = np.unique(test.indices[test.indices >= 0])
    found, sizes = pairs.partners(asked), np.zeros(n_items, np.int64)
    sizes[asked] = found.sizes
    partners = Rows(starts_of(sizes), found.indices)
    yield "co-occurrence", _adding_up(partners.matrix(n_items, found.data[:, BASKETS]), sales / (sales.max() + 1))
    shares = found.data[:, SPLIT] / (sales + _SHRINKAGE).repeat(sizes)
    popularity = pairs.sums.baskets.astype(np.float64)
    yield "bought together", _adding_up(partners.matrix(n_items, shares), 0.001 * popularity / max(popularity.max(), 1))


def _adding_up(pairs: Any, tie_breaks: Array) -> Scorer:
    """Score by the sum of the cart items' rows of a sparse items x items matrix."""
    from scipy import sparse

    pairs = pairs.astype(np.float64)

    def score(carts: Rows) -> Array:
        # One basket's carts follow each other, and differ by two items, so only the differences are multiplied.
        steps = (sparse.eye_array(len(carts)) - sparse.eye_array(len(carts), k=-1)).tocsr()
        sums = (steps @ carts.matrix(len(tie_breaks)) @ pairs).toarray().cumsum(axis=0)
        return sums.round(10) + tie_breaks  # or what cancels out would break ties

    return score
