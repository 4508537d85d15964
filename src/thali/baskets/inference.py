"""The queries that treat a set model as a distribution."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, overload
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from thali.baskets.positions import SetPositions
from thali.baskets.queries.distributions.base import SetDistribution
from thali.baskets.queries.distributions.dpp import DppDistribution
from thali.baskets.queries.distributions.enumeration import MOST_ITEMS, Enumerated
from thali.baskets.queries.distributions.flid import FlidDistribution
from thali.baskets.queries.distributions.growth import complete_stepwise
from thali.baskets.queries.distributions.mixture import MixtureDistribution
from thali.baskets.queries.distributions.partition import log_weights
from thali.baskets.record.dpp import Dpp
from thali.baskets.record.sets import SetRecord
from thali.data.carts import read_carts
from thali.data.ids import Id, Ids, Unknown
from thali.errors import InputError, counted, option
from thali.model.settings import check_value
from thali.numerics.arrays import Array
from thali.numerics.streams import generator

_FEW_ITEMS = 12  # a mixture is exact anyway, so a table of its subsets only makes sure of the best set
# A normaliser or calibration is remembered for as long as its record lives, without becoming part of the model.
_DISTRIBUTIONS: WeakKeyDictionary[SetRecord, SetDistribution] = WeakKeyDictionary()


def distribution_of(record: SetRecord) -> SetDistribution:
    model, n_items = record.distribution, len(record.items)
    if isinstance(model, Dpp):
        return DppDistribution(model)
    if record.joint is not None:
        mixture = MixtureDistribution(record.joint)
        return Enumerated(mixture.log_weights, n_items) if n_items <= _FEW_ITEMS else mixture
    return Enumerated(partial(log_weights, model), n_items) if n_items <= MOST_ITEMS else FlidDistribution(model)


@dataclass(kw_only=True, eq=False)
class SetInference(SetPositions):
    """`given` restricts a query to the sets that hold those items, and `size`, which counts them, to one size."""

    @overload
    def log_prob(self, baskets: Any, *, return_error: Literal[False] = False) -> Array: ...
    @overload
    def log_prob(self, baskets: Any, *, return_error: Literal[True]) -> tuple[Array, Array]: ...
    def log_prob(self, baskets: Any, *, return_error: bool = False) -> Array | tuple[Array, Array]:
        """Return the normalised log probability of each basket.

        It is exact, but for a large FLID, whose normaliser is estimated by sampling. `return_error=True` also returns
        each value's standard error, which is 0 where it is exact. Unknown items are left out, with a warning.
        """
        check_value("return_error", return_error, bool)
        values, errors = self._distribution.log_prob(read_carts(baskets, self._record.items)[0])
        return (values, errors) if return_error else values

    def marginals(self, *, given: Ids = (), unknown: Unknown = "error") -> pl.DataFrame:
        """Return each item's probability of being in a set, highest first: item, probability. Given ones have 1."""
        items, context = self._record.items, self._context(given, unknown)
        chances = self._distribution.marginals(context)
        chances[context] = 1
        order = np.argsort(-chances, kind="stable")
        return pl.DataFrame({"item": items.decode(order), "probability": chances[order], **items.name_column(order)})

    def sample(
        self,
        n: int = 10,
        *,
        size: int | None = None,
        given: Ids = (),
        random_state: int | None = None,
        stepwise: bool = False,
        unknown: Unknown = "error",
    ) -> list[list[Id]]:
        """Draw n sets, each a list that starts with the given items. With no `random_state`, every call differs.

        `stepwise=True` instead fills each set up to `size` one item at a time, by the probabilities of `complete`.
        That is quicker, and a different distribution: it continues from the given items as if they came first.
        """
        check_value("n", n, int, least=0)
        check_value("random_state", random_state, int | None, least=0)
        check_value("stepwise", stepwise, bool)
        record, context = self._record, self._context(given, unknown)
        size = self._checked_size(size, context)
        rng = np.random.default_rng() if random_state is None else generator(int(random_state))
        if not stepwise:
            return [
                self._set_of(context, np.sort(added)) for added in self._distribution.sample(int(n), size, context, rng)
            ]
        if size is None:
            raise InputError(
                f"Stepwise sampling needs a size at which to stop. Give {option('size')} too.", argument="size"
            )
        sets = complete_stepwise(self._completer.log_chances, len(record.items), context, (n, size - len(context)), rng)
        return [self._set_of(context, added) for added in sets]

    def best_set(self, *, size: int | None = None, given: Ids = (), unknown: Unknown = "error") -> list[Id]:
        """Return the most likely set that a search finds, starting with the given items.

        Without a size it is often tiny, or empty: every further item makes that one exact set less likely.
        """
        context = self._context(given, unknown)
        return self._set_of(context, np.sort(self._distribution.best_set(self._checked_size(size, context), context)))

    @property
    def _distribution(self) -> SetDistribution:
        record = self._record
        return _DISTRIBUTIONS.get(record) or _DISTRIBUTIONS.setdefault(record, distribution_of(record))

    def _checked_size(self, size: int | None, given: Array) -> int | None:
        check_value("size", size, int | None, least=0)
        if size is None:
            return None
        if size < len(given):
            raise InputError(
                f"size is {size}, but it counts the {counted(len(given), 'given item')}. Raise it.", argument="size"
            )
        if size > (n_items := len(self._record.items)):
            raise InputError(f"size is {size:,}, but the model has only {counted(n_items, 'item')}.", argument="size")
        return int(size)

    def _set_of(self, given: Array, added: Array) -> list[Id]:
        ids = self._record.items.ids
        return [ids[position] for position in (*given.tolist(), *added.tolist())]
