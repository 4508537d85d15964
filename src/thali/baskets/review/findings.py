"""What the report shows of a set model."""

import warnings
from typing import Self

import numpy as np
import polars as pl

from thali.baskets.base import SetModel
from thali.baskets.record.flic import Flic
from thali.data.ids import Id
from thali.review.findings import MOST_CARDS, SUBJECTS, WELL_KNOWN, Card, Findings


class BasketFindings(Findings):
    model: SetModel
    example_title = "A basket with {}"

    @classmethod
    def of(cls, model: SetModel) -> Self:
        record = model._record
        return cls(model, [record.items], record.relations.counts, record.variety.vectors)

    def example(self, subject: Id, diversity: float, n: int) -> pl.DataFrame:
        return self.model.complete([subject], n=n, diversity=diversity)

    def dimensions(self) -> list[Card]:
        if not isinstance(flic := self.model._record.distribution, Flic):
            return []
        cards, pool = list[Card](), self.commonest(WELL_KNOWN)
        for at in np.argsort(-(self.counts @ flic.weights**2), kind="stable")[:MOST_CARDS]:
            weights, heading = flic.weights[:, at], "Keep apart" if flic.signs[at] > 0 else "Go together"
            if flic.signs[at] and len(top := self.top(weights, pool, weights[pool].max() / 10)) > 1:
                cards.append(Card(f"Dimension {len(cards) + 1}", {heading: top}))
        return cards

    def relations(self) -> list[Card]:
        replaceable = self.commonest(len(self.ids))
        replaceable = replaceable[self.model._record.relations.substitutes.sizes[replaceable] > 0][: SUBJECTS // 2]
        subjects = list(dict.fromkeys([*replaceable.tolist(), *self.unlike(SUBJECTS)]))[:SUBJECTS]
        has_substitutes = len(replaceable) > 0 or self.model._is_described
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No substitute")  # the card shows an empty list
            return self.related(subjects, ["substitutes"] * has_substitutes + ["complements"])


FINDINGS = BasketFindings
