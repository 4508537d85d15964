"""All that a fitted event model holds."""

from dataclasses import dataclass

from thali.data.ids import Vocabulary
from thali.engine.ranker import Ranker
from thali.events.record.coding import Coding
from thali.events.record.evidence import Snapshot
from thali.numerics.arrays import expect
from thali.selection.variety import Variety

NEXT, SOON = range(2)  # the ranker's heads: an item is in the next step; it is taken within a period


@dataclass(frozen=True, eq=False)
class EventRecord:
    """User u is person u of the evidence's history. Guests come after the users."""

    users: Vocabulary
    items: Vocabulary
    coding: Coding
    evidence: Snapshot
    ranker: Ranker
    knows_soon: bool  # the log had times, and was long enough to teach the second head
    variety: Variety
    lists_unsold: bool  # items that only the item table lists may be in any list

    def check(self) -> None:
        for part in (self.users, self.items, self.coding):
            part.check()
        self.evidence.check(len(self.items))
        expect(len(self.users) <= self.evidence.history.n_people, "histories")
        self.ranker.check(2)
        self.variety.check(len(self.items))
