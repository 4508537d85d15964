"""What the report shows of an event model."""

from typing import Self

import polars as pl

from thali.data.ids import Id
from thali.events.event_model import EventModel
from thali.events.record.columns import ITEM_COLUMNS
from thali.report.findings.base import SUBJECTS, Card, Findings


class EventFindings(Findings):
    model: EventModel
    example_title = "Someone new who has just taken {}"

    @classmethod
    def of(cls, model: EventModel) -> Self:
        record = model._record
        people = record.evidence.activity.columns[:, ITEM_COLUMNS.index("people")]
        return cls(model, [record.items], people, record.variety.vectors)

    def example(self, subject: Id, diversity: float, n: int) -> pl.DataFrame:
        return self.model.recommend_for([subject], repeats="never", n=n, diversity=diversity)

    def relations(self) -> list[Card]:
        trending = self.model._record.items.encode(self.model.trending(n=5)["item"])
        now = Card("Taken most now", {"Trending": [self.labels[at] for at in trending if at < len(self.labels)]})
        return [now, *self.related(self.unlike(SUBJECTS - 1), ["similar"])]


FINDINGS = EventFindings
