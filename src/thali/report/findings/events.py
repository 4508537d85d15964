"""What the report shows of an event model."""

from typing import Any, Self

import numpy as np
import polars as pl

from thali.data.ids import Id
from thali.numerics.keys import pack, unpack
from thali.report.findings.base import SUBJECTS, Card, Findings, labels_of


class EventFindings(Findings):
    example_title = "Someone new who has just chosen {}"

    @classmethod
    def of(cls, model: Any) -> Self:
        log, vectors = model._events(), model.item_vectors()
        _, item = unpack(np.unique(pack(log.user, log.item)[model._is_goal(log)]))
        known = model._ids["items"]
        positions = known.encode(vectors["item"])
        users = np.bincount(log.items.positions_in(known)[item], minlength=len(known))[positions[positions >= 0]]
        return cls(model, [known.take(positions[positions >= 0])], users, vectors["vector"].to_numpy()[positions >= 0])

    def example(self, subject: Id, diversity: float, n: int) -> pl.DataFrame:
        return self.model.recommend_for([subject], repeats="never", n=n, diversity=diversity)

    def relations(self) -> list[Card]:
        now = Card("Chosen most now", {"Trending": labels_of(self.model.trending(n=3))})
        return [now, *self.related(self.unlike(SUBJECTS - 1), ["similar"])]


FINDINGS = EventFindings
