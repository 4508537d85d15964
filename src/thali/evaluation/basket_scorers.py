"""What an evaluation compares: functions that score every item for each of some carts, for models and for baselines."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from thali.baskets.base import SetModel
from thali.baskets.record.flic import Flic
from thali.baskets.record.sets import SetRecord
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows

Scorer = Callable[[Rows], Array]
_LONG_LIST = 200  # what lies beyond it adds under 0.005 to a reciprocal rank
_SHRINKAGE = 10  # baskets added to a cart item's own


def scorer_of(model: SetModel, n: int) -> Scorer:
    """Score by the model's record, unless a subclass makes its own lists. Then those are what is judged."""
    items, kind = model._record.items, type(model)
    if kind.complete is SetModel.complete and kind.complete_many is SetModel.complete_many:
        return model._record.distribution.gains

    def listed(cart: Array, length: int) -> Array:
        ids = items.decode(cart).to_list()
        is_own = kind.complete is not SetModel.complete
        frame = model.complete(ids, n=length) if is_own else model.complete_many([ids], n=length)
        positions = items.encode(frame["item"].to_list())
        return positions[positions >= 0]

    def score(carts: Rows) -> Array:
        scores = np.full((len(carts), len(items)), -np.inf, np.float32)
        for row in range(len(carts)):
            # The list that a user would get comes first, since a longer one need not start with it.
            order = list(dict.fromkeys([*listed(carts[row], n), *listed(carts[row], max(n, _LONG_LIST))]))
            scores[row, order] = -np.arange(len(order))
        return scores

    return score


def baseline_scorers(record: SetRecord, train: Rows | None, test: Rows) -> Iterator[tuple[str, Scorer]]:
    counts, n_items = record.relations.counts.astype(np.float64), len(record.items)
    yield "popularity", lambda carts: np.tile(counts, (len(carts), 1))
    if train is None:
        if isinstance(flic := record.distribution, Flic) and (reranker := flic.reranker) is not None:
            shares = reranker.neighbours.matrix(n_items, reranker.neighbours.data)
            yield "bought together", _adding_up(shares, 0.001 * reranker.shares / reranker.shares.max())
        return
    asked = train.where(np.isin(train.indices, test.indices))
    baskets, several = train.matrix(n_items), train.sizes > 1
    yield "co-occurrence", _adding_up(asked.matrix(n_items).T.tocsr() @ baskets, counts / (counts.max() + 1))
    weights = (several / np.maximum(train.sizes - 1, 1))[asked.owners()] / (counts[asked.indices] + _SHRINKAGE)
    shares, popularity = asked.matrix(n_items, weights.astype(np.float32)).T.tocsr() @ baskets, baskets.T @ several
    yield "bought together", _adding_up(shares, 0.001 * popularity / max(popularity.max(), 1))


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
