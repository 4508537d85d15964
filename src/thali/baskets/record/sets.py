"""All that a fitted set model holds."""

from dataclasses import dataclass

from thali.baskets.record.dpp import Dpp
from thali.baskets.record.flic import Flic
from thali.baskets.record.relations import Relations
from thali.data.ids import Vocabulary
from thali.numerics.arrays import expect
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
