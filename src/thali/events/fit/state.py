"""A log with its feature families, as training moves it through time."""

from typing import NamedTuple

import numpy as np

from thali.events.fit.families import Families
from thali.events.log.history import History
from thali.events.log.impressions import Shown
from thali.events.log.log import Arrivals, EventLog
from thali.numerics.arrays import Array


class State(NamedTuple):
    log: EventLog
    families: Families

    def after(self, history: History, events: Array, people: Array, shown: Shown | None = None) -> "State":
        """Take in some of a history's events, in order of time, by the code that `updated` runs."""
        rows = history.gathered(np.array([0, len(events)]), events)
        log, batch = self.log.appended(Arrivals(people, rows, rows.time), stamped=True)
        return State(log, tuple(family.updated(batch._replace(shown=shown)) for family in self.families))
