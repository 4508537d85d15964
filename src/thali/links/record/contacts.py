"""The dated rows behind a graph's links."""

from typing import NamedTuple

import numpy as np

from thali.data.containers import Links
from thali.engine.snapshots import as_numbers, has_dates
from thali.numerics.arrays import Array, expect_array, joined
from thali.numerics.keys import pack

_DAY = 86_400


class ContactLog(NamedTuple):
    """Each time that a link was used. Times are seconds if the data has dates, else its own numbers."""

    sources: Array
    targets: Array
    times: Array
    has_dates: bool

    @classmethod
    def of(cls, links: Links) -> "ContactLog | None":
        if (contacts := links.contacts) is None or not len(contacts.link):
            return None
        ends = np.array([links.source[contacts.link], links.target[contacts.link]], np.int32)
        sources, targets = np.where(contacts.is_reversed, ends[::-1], ends)
        return cls(sources, targets, as_numbers(contacts.time), has_dates(contacts.time))

    def where(self, keep: Array) -> "ContactLog":
        return ContactLog(self.sources[keep], self.targets[keep], self.times[keep], self.has_dates)

    def followed_by(self, other: "ContactLog") -> "ContactLog":
        return ContactLog(*joined([self[:3], other[:3]]), self.has_dates)

    def unseen_in(self, earlier: "ContactLog") -> "ContactLog":
        """Leave out the contacts that `earlier` has. A date with no time of day does not show two to be the same."""
        earlier = earlier.where(earlier.times >= self.times.min(initial=np.inf))
        own, theirs = (np.rec.fromarrays([pack(log.sources, log.targets), log.times]) for log in (self, earlier))
        is_date = self.has_dates and not (self.times % _DAY).any()
        return self if is_date else self.where(~np.isin(own, theirs))

    def check(self, n_nodes: int) -> None:
        expect_array(self.times, "the contacts", np.float64, (None,))
        for ends in self.sources, self.targets:
            expect_array(ends, "the contacts", np.int32, self.times.shape, below=n_nodes)
