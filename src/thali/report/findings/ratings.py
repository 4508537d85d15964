"""What the report shows of a rating model."""

from typing import Self

import numpy as np
import polars as pl

from thali.data.ids import Id
from thali.ratings.base import RatingBase
from thali.report.findings.base import WELL_KNOWN, Card, Findings


class RatingFindings(Findings):
    model: RatingBase
    example_title = "Someone new who loves {}"

    @classmethod
    def of(cls, model: RatingBase) -> Self:
        record = model._record
        return cls(model, [record.items], record.item_counts(), record.variety.vectors)

    def example(self, subject: Id, diversity: float, n: int) -> pl.DataFrame:
        return self.model.recommend_for({subject: self.model.levels_[-1]}, n=n, diversity=diversity)

    def dimensions(self) -> list[Card]:
        factors, pool = self.model._record.factors, self.commonest(WELL_KNOWN)
        columns = (factors.items.rows[:-1] - factors.items.rows[-1])[:, 1:] * factors.users.rows[:-1, 1:].std(axis=0)
        order = np.argsort(-(self.counts @ columns**2), kind="stable")[: factors.n_dimensions]
        return [
            Card(f"Taste {number}", {"One end": self.top(column, pool), "The other": self.top(-column, pool)})
            for number, column in enumerate(columns.T[order], 1)
        ]


FINDINGS = RatingFindings
