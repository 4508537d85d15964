"""All that a fitted set model holds."""

from dataclasses import dataclass

from thali.baskets.record.completion import Completion
from thali.baskets.record.dpp import Dpp
from thali.baskets.record.flic import Flic
from thali.baskets.record.joint import JointCounts
from thali.baskets.record.seen import Seen
from thali.data.ids import Vocabulary
from thali.features.relations.counts import BasketCounts
from thali.numerics.arrays import expect
from thali.selection.variety import Variety

Distribution = Flic | Dpp


@dataclass(frozen=True, eq=False)
class SetRecord:
    items: Vocabulary
    distribution: Distribution
    counts: BasketCounts
    variety: Variety
    seen: Seen
    completion: Completion | None = None  # without it, the distribution alone completes baskets
    lists_new_items: bool = False
    joint: JointCounts | None = None  # BasketModel's

    def check(self) -> None:
        self.items.check()
        self.seen.check()
        expect(len(self.items), "the number of items")
        for part in (self.distribution, self.counts, self.variety, self.completion, self.joint):
            if part is not None:
                part.check(len(self.items))
