"""A trial of set models: hide an item of a held-out basket, and see where it ranks."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np

from thali.data.containers import Baskets
from thali.data.ids import Vocabulary
from thali.errors import InputError
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.threads import blocks
from thali.review import metrics
from thali.review.metrics import Estimate, Scores, mean
from thali.review.trial import Trial
from thali.selection.top import top_n

_MOST_CASES = 50_000
_MOST_SCORES = 1_000_000_000  # cases times items, with at least _FEWEST_CASES
_FEWEST_CASES = 5_000
_BLOCK_SCORES = 4_000_000
_MOST_LIKELIHOODS, _FEWEST_LIKELIHOODS = 10_000, 100
_MOST_LIKELIHOOD_SCORES = 100_000_000  # their entries times items, each of which a likelihood scores many times


class BasketTrial(Trial):
    """Without the training baskets, which a saved model does not hold, only popularity can be compared."""

    headlines = ("mrr",)

    @classmethod
    def of(cls, model: Any, train: Baskets | None, test: Baskets, n: int, rng: np.random.Generator) -> Self:
        record = model._record
        return cls(record.items, record.relations.counts.astype(np.float64), train, test, n, rng)

    def __init__(
        self, items: Vocabulary, counts: Array, train: Baskets | None, test: Baskets, n: int, rng: np.random.Generator
    ) -> None:
        self._items, self._counts, self._train, self._n = items, counts, train, n
        self._sets = Rows(test.sets.starts, test.items.positions_in(items)[test.sets.indices])
        cases = np.flatnonzero(self._sets.sizes[self._sets.owners()] > 1)
        if not len(cases):
            raise InputError("No held-out basket has two or more items, so there is nothing to complete.")
        most = min(_MOST_CASES, max(_MOST_SCORES // len(items), _FEWEST_CASES))
        self._cases = np.sort(rng.choice(cases, most, replace=False)) if len(cases) > most else cases
        self._baskets = self._sets.owners()[self._cases]
        known = np.flatnonzero(np.minimum.reduceat(self._sets.indices, self._sets.starts[:-1]) >= 0)
        known = rng.permutation(known)[:_MOST_LIKELIHOODS]
        affordable = np.searchsorted(self._sets.sizes[known].cumsum(), _MOST_LIKELIHOOD_SCORES // len(items))
        self._whole = self._sets.take(np.sort(known[: max(affordable, _FEWEST_LIKELIHOODS)]))

    def measure(self, model: Any) -> Scores:
        scores = self._completion(model._record.distribution.gains)
        if self._train is not None and len(self._whole):
            scores["llri"] = self._llri(model.log_prob(Baskets(sets=self._whole, items=self._items)))
        return scores | {"fallbacks": Estimate(float((self._sets.indices[self._cases] < 0).sum()))}

    def baselines(self) -> Iterator[tuple[str, Scores]]:
        popularity = self._completion(lambda contexts: np.tile(self._counts.astype(np.float32), (len(contexts), 1)))
        if self._train is None:
            yield "popularity", popularity
            return
        likelihoods, nothing = self._modular
        yield "popularity", popularity | ({"llri": self._llri(likelihoods)} if len(self._whole) else {})
        yield "co-occurrence", self._completion(self._co_occurrences)
        if len(self._whole):
            yield "popularity, never empty", {"llri": self._llri(likelihoods - np.log1p(-np.exp(nothing)))}

    @cached_property
    def _holders(self) -> Rows | None:
        sets = self._train and self._train.sets
        return Rows.from_pairs(sets.indices, sets.owners(), len(self._items)) if sets else None

    @cached_property
    def _modular(self) -> tuple[Array, float]:
        """The log-probability of each held-out basket, and of the empty one, if items were independent."""
        assert self._train is not None
        chances = (self._counts + 0.5) / (len(self._train) + 1)
        nothing = float(np.log1p(-chances).sum())
        odds = np.log(chances / (1 - chances))
        return nothing + np.bincount(self._whole.owners(), odds[self._whole.indices]), nothing

    def _llri(self, likelihoods: Array) -> Estimate:
        return mean(100 * (likelihoods - self._modular[0]) / abs(self._modular[0].mean()))

    @cached_property
    def _pair_counts(self) -> Any:
        """How often each item of a tested basket shares a training basket with each other item."""
        assert self._train is not None and self._holders is not None
        asked = np.isin(np.arange(len(self._items)), self._sets.take(np.unique(self._baskets)).indices)
        holders = self._holders.where(asked[self._holders.owners()])
        return holders.matrix(len(self._train)) @ self._train.sets.matrix(len(self._items))

    def _co_occurrences(self, contexts: Rows) -> Array:
        from scipy import sparse

        # One basket's contexts follow each other, and differ by two items, so only the differences are multiplied.
        steps = sparse.eye_array(len(contexts)) - sparse.eye_array(len(contexts), k=-1)
        together = (steps.tocsr() @ contexts.matrix(len(self._items)) @ self._pair_counts).toarray().cumsum(axis=0)
        return together + self._counts / (self._counts.max() + 1)  # ties go to the popular

    def _completion(self, score: Callable[[Rows], Array]) -> Scores:
        hidden = self._sets.indices[self._cases]
        best, worst = np.empty((2, len(hidden)))
        lists = []
        for block in blocks(len(hidden), _BLOCK_SCORES // len(self._items)):
            baskets = self._baskets[block]
            contexts = self._sets.take(baskets)
            keep = contexts.indices >= 0
            keep[contexts.starts[:-1] + self._cases[block] - self._sets.starts[baskets]] = False
            contexts = contexts.where(keep)
            scores = score(contexts)
            scores[contexts.owners(), contexts.indices] = -np.inf
            best[block], worst[block] = metrics.rank_span(scores, hidden[block])
            lists.append(top_n(scores, self._n))
        known, n = hidden >= 0, self._n
        return {
            "accuracy": mean(known * metrics.chance_within(best, worst, 1), self._baskets),
            "mrr": mean(known * 2 / (best + worst), self._baskets),
            f"hits@{n}": mean(known * metrics.chance_within(best, worst, n), self._baskets),
            **metrics.catalogue_metrics(Rows.stacked(lists), len(self._items), self._holders, n),
        }


TRIAL = BasketTrial
