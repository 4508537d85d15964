"""What every fitted set model holds, and how it turns the user's baskets into positions."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from thali.baskets.counts.relations import Relations
from thali.baskets.determinantal import Dpp
from thali.baskets.flic import Flic
from thali.data.carts import read_carts
from thali.data.ids import Id, Ids, Unknown, Vocabulary
from thali.model.base import Model
from thali.numerics.arrays import Array, expect
from thali.numerics.rows import Rows
from thali.selection.variety import Variety

Distribution = Flic | Dpp


@dataclass(frozen=True, eq=False)
class SetRecord:
    items: Vocabulary
    distribution: Distribution
    relations: Relations
    variety: Variety

    def check(self) -> None:
        self.items.check()
        expect(len(self.items), "the number of items")
        for part in (self.distribution, self.relations, self.variety):
            part.check(len(self.items))


@dataclass(kw_only=True, eq=False)
class FittedSets(Model[SetRecord]):
    _record_type: ClassVar[Any] = SetRecord

    @property
    def items_(self) -> tuple[Id, ...]:
        """The ids of the items, in the order of the learned arrays."""
        return self._record.items.ids

    @property
    def _ids(self) -> dict[str, Vocabulary]:
        return {"items": self._record.items}

    @property
    def _flic(self) -> Flic:
        """The distribution of a model that is known to be a FLIC."""
        distribution = self._record.distribution
        assert isinstance(distribution, Flic)
        return distribution

    def _context(self, basket: Ids, unknown: Unknown) -> Array:
        """Return the positions of a basket's known items, ascending. It is an error if it has only unknown ones."""
        positions = self._record.items.resolve_set(basket, "item", unknown, "left out of the basket")
        return np.unique(positions[positions >= 0])

    def _contexts(self, baskets: Any) -> Rows:
        return read_carts(baskets, self._record.items)[0]
