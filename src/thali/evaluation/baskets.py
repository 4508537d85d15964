"""Set models: hide an item of a held-out basket, and see where it ranks given all or some of the rest."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from thali.baskets.base import SetModel
from thali.baskets.record.carts import cut_carts
from thali.data.containers import Baskets
from thali.errors import InputError, counted, warn
from thali.evaluation import metrics
from thali.evaluation.base import Evaluation, require_known
from thali.evaluation.basket_scorers import Scorer, baseline_scorers, scorer_of
from thali.evaluation.metrics import Estimate, Scores, mean
from thali.evaluation.overlap import refuse_copies, refuse_training_data
from thali.evaluation.splits import SplitPlan, time_splits
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.threads import blocks
from thali.selection.top import top_n

_MOST_CASES = 50_000
_MOST_SCORES = 1_000_000_000  # cases times items, with at least _FEWEST_CASES
_FEWEST_CASES = 5_000
_BLOCK_SCORES = 4_000_000
_MOST_LIKELIHOODS, _FEWEST_LIKELIHOODS = 10_000, 100
_MOST_LIKELIHOOD_SCORES = 100_000_000  # their entries times items, each of which a likelihood scores many times
_UNRANKED = 1e300  # the rank of an item that is unknown, or in no list
_SMALL_CARTS = {"mrr_1_item": 1, "mrr_3_items": 3}


class _Cases(NamedTuple):
    """Each case is a cart and one more item of its basket. An unknown item is -1."""

    baskets: Array
    hidden: Array
    carts: Rows | None = None  # if they are not all the rest of the baskets


class BasketEvaluation(Evaluation):
    """Without the training baskets, likelihoods and variety are not measured."""

    headlines = ("mrr", "mrr_1_item")

    @classmethod
    def of(cls, model: SetModel, train: Baskets | None, test: Baskets, n: int, rng: np.random.Generator) -> Self:
        require_known(model, test.items)
        return cls(model, train, test, n, rng)

    @classmethod
    def parts(cls, data: Baskets, plan: SplitPlan, rng: np.random.Generator) -> Iterator[tuple[Baskets, Baskets]]:
        """A split by time cuts through a basket that spans the cut, such as a customer's history."""
        if plan.split != "time" or data.entry_time is None:
            yield from super().parts(data, plan, rng)
            return
        entries = np.arange(len(data.entry_time))
        for train, test in time_splits(plan, data.entry_time):
            yield data._with_entries(np.isin(entries, train)), data._with_entries(np.isin(entries, test))

    @classmethod
    def unseen(cls, model: SetModel, test: Baskets) -> Baskets:
        if (seen := model._has_seen(test)).all():
            raise InputError(
                "The held-out baskets are ones that the model was fitted to. Give later ones.", argument="test"
            )
        if seen.any():
            warn(f"Left out {counted(int(seen.sum()), 'held-out basket')} that the model has already seen.")
            test = test._subset(np.flatnonzero(~seen))
        known = test.items.positions_in(model._ids["items"])[test.sets.indices]
        counts = model._record.counts.sales
        refuse_training_data(counts, np.bincount(known[known >= 0], minlength=len(counts)))
        if test.ids is None or not len(model._record.seen.digests):
            refuse_copies(model._record.counts.pairs, Rows(test.sets.starts, known))
        return test

    def __init__(self, model: SetModel, train: Baskets | None, test: Baskets, n: int, rng: np.random.Generator) -> None:
        self._record, self._train, self._n = model._record, train, n
        self._items, self._counts = self._record.items, self._record.counts.sales.astype(np.float64)
        sets = self._sets = Rows(test.sets.starts, test.items.positions_in(self._items)[test.sets.indices])
        entries, several = np.flatnonzero(sets.sizes[sets.owners()] > 1), np.flatnonzero(sets.sizes > 1)
        if not len(entries):
            raise InputError("No held-out basket has two or more items, so there is nothing to complete.")
        most = min(_MOST_CASES, max(_MOST_SCORES // len(self._items), _FEWEST_CASES))
        self._entries = np.sort(rng.choice(entries, most, replace=False)) if len(entries) > most else entries
        self._cases = _Cases(sets.owners()[self._entries], sets.indices[self._entries])
        n_baskets = len(np.unique(self._cases.baskets))
        self.used = f"{counted(len(self._entries), 'hidden item')} from {counted(n_baskets, 'basket')}"

        known = np.flatnonzero(np.minimum.reduceat(sets.indices, sets.starts[:-1]) >= 0)
        known = rng.permutation(known)[:_MOST_LIKELIHOODS]
        affordable = np.searchsorted(sets.sizes[known].cumsum(), _MOST_LIKELIHOOD_SCORES // len(self._items))
        self._whole = sets.take(np.sort(known[: max(affordable, _FEWEST_LIKELIHOODS)]))

        # Every basket was once a small cart, so here each counts the same, whatever its size.
        baskets = np.resize(rng.permutation(several), min(len(entries), most // 2))
        self._small = {}
        for name, size in _SMALL_CARTS.items():
            carts, rests = cut_carts(sets.take(baskets), size, rng)
            self._small[name] = _Cases(baskets, rests.indices[rests.starts[:-1]], carts)

    def measure(self, model: SetModel, **options: Any) -> Scores:
        scores = self._completion(scorer_of(model, self._n, options))
        if self._train is not None and len(self._whole) and not options:
            scores["llri"] = self._llri(model.log_prob(Baskets(sets=self._whole, items=self._items)))
        return scores | {"fallbacks": Estimate(float((self._cases.hidden < 0).sum()))}

    def baselines(self) -> Iterator[tuple[str, Scores]]:
        has_likelihoods = self._train is not None and len(self._whole) > 0
        for name, scorer in baseline_scorers(self._record, self._sets):
            likelihood = {"llri": self._llri(self._modular[0])} if name == "popularity" and has_likelihoods else {}
            yield name, self._completion(scorer) | likelihood
        if has_likelihoods:
            likelihoods, nothing = self._modular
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

    def _completion(self, score: Scorer) -> Scores:
        n, (baskets, hidden, _) = self._n, self._cases
        best, worst, lists = self._ranks(score, self._cases)
        listed = metrics.chance_within(best, worst, n)
        scores = {
            "accuracy": mean(metrics.chance_within(best, worst, 1), baskets),
            "mrr": mean(2 / (best + worst), baskets),
            f"hits@{n}": mean(listed, baskets),
        }
        if self._values is not None:
            scores[f"value@{n}"] = mean(listed * self._values[hidden], baskets)
        for name, cases in self._small.items():
            best, worst, _ = self._ranks(score, cases)
            scores[name] = mean(2 / (best + worst), cases.baskets)
        return scores | metrics.catalogue_metrics(lists, len(self._items), self._holders, n)

    def _ranks(self, score: Scorer, cases: _Cases) -> tuple[Array, Array, Rows]:
        """Return the best and the worst rank that ties allow each hidden item, and the lists."""
        best, worst = np.empty((2, len(cases.hidden)))
        lists = []
        for block in blocks(len(cases.hidden), _BLOCK_SCORES // len(self._items)):
            if cases.carts is None:
                carts = self._sets.take(cases.baskets[block])
                carts.indices[carts.starts[:-1] + self._entries[block] - self._sets.starts[cases.baskets[block]]] = -1
            else:
                carts = cases.carts.take(np.arange(block.start, block.stop))
            carts = carts.where(carts.indices >= 0)
            scores = score(carts)
            scores[carts.owners(), carts.indices] = -np.inf
            hidden = cases.hidden[block]
            is_ranked = (hidden >= 0) & (scores[np.arange(len(hidden)), hidden] > -np.inf)
            best[block], worst[block] = np.where(is_ranked, metrics.rank_span(scores, hidden), _UNRANKED)
            lists.append(top_n(scores, self._n))
        return best, worst, Rows.stacked(lists)


EVALUATION = BasketEvaluation
