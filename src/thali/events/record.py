"""All that a fitted event model holds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from thali.data.ids import Vocabulary
from thali.data.items import SideTable
from thali.engine.family import Family, feature_names
from thali.engine.pipeline import Engine
from thali.engine.ranker import Ranker
from thali.events.features.cooccurrence import Cooccurrence
from thali.events.features.impressions import Impressions
from thali.events.features.popularity import Mixture, Popularity
from thali.events.features.requests import Requests
from thali.events.features.slate import Slate
from thali.events.log.log import EventLog
from thali.events.log.repeats import fingerprints
from thali.features.content import Content
from thali.numerics.arrays import Array, expect, expect_array
from thali.numerics.keyed import KeyedTable

NEXT, SOON = range(2)  # the ranker's heads: an item is in the next step; it is taken within a period

# An item has had events; or was put on sale in a live shop; or only the item table lists it; or no longer even that.
SOLD, OFFERED, COLD, WITHDRAWN = range(4)

Kind = TypeVar("Kind", bound=Family[Any])


@dataclass(frozen=True, eq=False)
class Inventory:
    """The log's items, then those that came with a table, with impressions or with later events."""

    items: Vocabulary
    status: Array  # uint8
    arrived: Array  # float64: the tick at which each was added, or -1 for the fit's
    lists_cold: bool  # items that only the item table lists may be in any list

    @cached_property
    def listed(self) -> Array | None:
        """The items that a list may hold unasked, or None for all."""
        return _mask(self.status <= (COLD if self.lists_cold else OFFERED))

    @cached_property
    def on_sale(self) -> Array | None:
        return _mask(self.status < WITHDRAWN)

    @cached_property
    def n_sold(self) -> int:
        return int(np.count_nonzero(self.status == SOLD))

    @cached_property
    def sold(self) -> Vocabulary:
        return self.items if not self.status.any() else self.items.take(np.flatnonzero(self.status == SOLD))

    def with_items(self, ids: Vocabulary, status: int, tick: float, *, by_name: bool = True) -> tuple[Self, Array]:
        """Add the ids that are new, and raise the others to this status. A name stands for its item, as in a query."""
        inventory, positions = self, self.items.encode(ids.ids) if by_name else ids.positions_in(self.items)
        if len(new := np.flatnonzero(positions < 0)):
            items = self.items.extended(ids.take(new))
            positions[new] = ids.take(new).positions_in(items)
            added = len(items) - len(self.items)
            columns = np.append(self.status, np.full(added, status, np.uint8)), np.append(self.arrived, [tick] * added)
            inventory = type(self)(items, *columns, self.lists_cold)
        if (inventory.status[positions] > status).any():
            statuses = inventory.status.copy()
            statuses[positions] = np.minimum(statuses[positions], status)
            inventory = replace(inventory, status=statuses)
        return inventory, positions

    def with_table(self, table: SideTable, status: int, tick: float, ids: Vocabulary | None = None) -> Self:
        """Add a table's items, or some `ids` of it. Its column of names names those that have none."""
        ids = table.ids if ids is None else ids
        new = np.flatnonzero(ids.positions_in(self.items) < 0)
        inventory = self.with_items(self.items.adopted(Vocabulary(ids.ids)), status, tick, by_name=False)[0]
        items = inventory.items
        if (len(new) or items.names is None) and (names := table.aligned(ids).names()):
            given = zip(map(str, items.ids), items.names or (None,) * len(items), strict=True)
            inventory = replace(
                inventory, items=replace(items, names=tuple(name or names.get(text) for text, name in given))
            )
        return inventory

    def check(self) -> None:
        self.items.check()
        expect_array(self.status, "the catalogue", np.uint8, (len(self.items),), below=WITHDRAWN + 1)
        expect_array(self.arrived, "the catalogue", np.float64, (len(self.items),))


def _mask(marked: Array) -> Array | None:
    return None if marked.all() else marked


class Learned(NamedTuple):
    """The weights that a fit learns beside the engine's ranker."""

    knows_soon: bool  # the log had times, and was long enough to teach the second head
    cold_in_training: float  # how many items had no event at the average snapshot
    mixture: Mixture | None  # for strangers, if the log had times
    slate: Slate | None = None  # if it had impressions with enough clicks
    slate_ranker: Ranker | None = None


@dataclass(frozen=True, eq=False)
class EventRecord:
    inventory: Inventory
    log: EventLog
    engine: Engine[Requests]
    learned: Learned

    @classmethod
    def of(cls, inventory: Inventory, log: EventLog, engine: Engine[Requests], learned: Learned) -> Self:
        record = cls(inventory, log, engine, learned)
        popularity = record.family(Popularity)
        if (mixture := learned.mixture) is not None:  # where trends are not steady, the ranker has seen crazes enough
            popularity = replace(popularity, craze_weight=mixture.step_size * mixture.steadiness)
        if engine.family(Content) is not None:
            popularity = popularity.with_cold_lift(log.n_items, learned.cold_in_training)
        return record.with_family(popularity)

    def family(self, kind: type[Kind]) -> Kind:
        """Return a family that every event model has."""
        found = self.engine.family(kind)
        assert found is not None
        return found

    def with_family(self, family: Family[Any]) -> Self:
        """Replace the family of that class, or add it before the last, which must stay the last candidate source."""
        families = [family if type(each) is type(family) else each for each in self.engine.families]
        if family not in families:
            families.insert(-1, family)
        return self.changed(engine=replace(self.engine, families=tuple(families)))

    def with_slate_ranker_of(self, earlier: "EventRecord") -> Self:
        """Keep an earlier fit's slate ranker if it knows numbers, such as a price, that this fit lacked."""
        slate, ranker, own = earlier.learned.slate, earlier.learned.slate_ranker, self.learned.slate
        if slate is None or ranker is None or set(slate.labels) <= set(own.labels if own else ()):
            return self
        names = feature_names(slate_families(self.engine.families, slate))
        return self.changed(learned=self.learned._replace(slate=slate, slate_ranker=ranker.within(names)))

    def changed(self, **fields: Any) -> Self:
        """Return a record with the same events."""
        later = replace(self, **fields)
        vars(later).update({name: known for name, known in vars(self).items() if name == "seen"})
        return later

    @cached_property
    def seen(self) -> KeyedTable:
        return fingerprints(self.log)

    @cached_property
    def slate_engine(self) -> Engine[Requests] | None:
        slate, ranker = self.learned.slate, self.learned.slate_ranker
        return None if slate is None or ranker is None else Engine(slate_families(self.engine.families, slate), ranker)

    def check(self) -> None:
        n_items, log = len(self.inventory.items), self.log
        expect(log.n_items == n_items, "the catalogue")
        for part in (self.inventory, log, self.learned.mixture):
            if part is not None:
                part.check()
        self.engine.check(n_items, heads=2)
        expect(self.engine.family(Impressions) and isinstance(self.engine.families[-1], Cooccurrence), "the features")
        self.family(Cooccurrence).check_against(log.interests)
        for shown in self.family(Impressions).kept:
            shown.check(n_items, log.users.n_people)
        if self.slate_engine is not None:
            self.slate_engine.check(n_items)


def slate_families(families: tuple[Family[Requests], ...], slate: Slate) -> tuple[Family[Requests], ...]:
    changes: dict[type, dict[str, Any]] = {
        Impressions: {"for_slates": True},
        Popularity: {"cold_lift": 0.0, "craze_weight": 0.0},
    }
    return (*(replace(each, **changes[type(each)]) if type(each) in changes else each for each in families), slate)
