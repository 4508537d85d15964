"""The queries that treat a set model as a distribution."""

from dataclasses import dataclass
from typing import Any, Literal, overload
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from thali.baskets.ids import SetIds
from thali.baskets.queries.laws.enumeration import MOST_ITEMS, Enumerated
from thali.baskets.queries.laws.growth import complete_stepwise
from thali.baskets.queries.laws.law import Law
from thali.baskets.queries.laws.sized import SizedLaw
from thali.baskets.queries.laws.spectral import SpectralLaw
from thali.baskets.queries.laws.unsized import UnsizedLaw
from thali.baskets.record.dpp import Dpp
from thali.baskets.record.sets import Distribution, SetRecord
from thali.data.carts import read_carts
from thali.data.ids import Id, Ids, Unknown
from thali.errors import InputError, counted, option
from thali.model.settings import check_value
from thali.numerics.arrays import Array
from thali.numerics.streams import generator

# A law remembers its normaliser or calibration for as long as its record lives, without becoming part of the model.
_LAWS: WeakKeyDictionary[SetRecord, Law] = WeakKeyDictionary()


def law_of(distribution: Distribution) -> Law:
    if isinstance(distribution, Dpp):
        return SpectralLaw(distribution)
    if len(distribution.utilities) <= MOST_ITEMS:
        return Enumerated(distribution)
    return UnsizedLaw(distribution) if distribution.log_size_law is None else SizedLaw(distribution)


@dataclass(kw_only=True, eq=False)
class SetInference(SetIds):
    """`given` restricts a query to the sets that hold those items, and `size`, which counts them, to one size."""

    @overload
    def log_prob(self, baskets: Any, *, return_error: Literal[False] = False) -> Array: ...
    @overload
    def log_prob(self, baskets: Any, *, return_error: Literal[True]) -> tuple[Array, Array]: ...
    def log_prob(self, baskets: Any, *, return_error: bool = False) -> Array | tuple[Array, Array]:
        """Return the normalised log probability of each basket.

        It is exact where that is quick, and estimated by sampling elsewhere. `return_error=True` also returns each
        value's standard error, which is 0 where it is exact. Unknown items are left out, with a warning.
        """
        check_value("return_error", return_error, bool)
        values, errors = self._law.log_prob(read_carts(baskets, self._record.items)[0])
        return (values, errors) if return_error else values

    def marginals(self, *, given: Ids = (), unknown: Unknown = "error") -> pl.DataFrame:
        """Return each item's probability of being in a set, highest first: item, probability. Given ones have 1."""
        items, context = self._record.items, self._context(given, unknown)
        chances = self._law.marginals(context)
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
            return [self._set_of(context, np.sort(added)) for added in self._law.sample(int(n), size, context, rng)]
        if size is None:
            raise InputError(
                f"Stepwise sampling needs a size at which to stop. Give {option('size')} too.", argument="size"
            )
        sets = complete_stepwise(record.distribution.gains, len(record.items), context, (n, size - len(context)), rng)
        return [self._set_of(context, added) for added in sets]

    def best_set(self, *, size: int | None = None, given: Ids = (), unknown: Unknown = "error") -> list[Id]:
        """Return the most likely set that a search finds, starting with the given items.

        Without a size it is often tiny, or empty: every further item makes that one exact set less likely.
        """
        context = self._context(given, unknown)
        return self._set_of(context, np.sort(self._law.best_set(self._checked_size(size, context), context)))

    @property
    def _law(self) -> Law:
        record = self._record
        return _LAWS.get(record) or _LAWS.setdefault(record, law_of(record.distribution))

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
