"""Ways to sort requests into groups: by a column of the visit, by a column of the user table, or by the calendar."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from thali.data.ids import Vocabulary, spelling
from thali.data.items import SideColumn, SideTable
from thali.data.tables.times import as_moment
from thali.events.log.log import Batch, EventLog
from thali.numerics.arrays import Array, expect, expect_array

_DAY, _HOURS_IN_GROUP = 86_400, 3
_NUMBER_GROUPS, _FEW_NUMBERS = 5, 12
_SCREENED_GROUPS, _SCREENED_ITEMS = 200, 3000
_PRIORS = (1.0, 3.0, 10.0, 30.0, 100.0)
_SIGNIFICANT, _LEAST_GAIN = 3.0, 0.002  # standard errors; nats an event
_MOST_GROUPINGS = 6


@dataclass(frozen=True, eq=False)
class Grouping:
    label: str
    source: Literal["visit", "user", "hour", "weekday"]
    texts: tuple[str, ...]  # of a user's column: the groups, or none if they are the spans between `edges`
    edges: Array
    prior: float = 0.0  # made-up events, as expected of anyone, that steady a group's count of an item
    gain: float = 0.0  # in the log-likelihood of a held-out event

    @classmethod
    def of_column(cls, column: SideColumn) -> Self:
        if column.kind == "text":
            counts = np.bincount(column.cells.indices, minlength=column.n_values)
            shared = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts > 1), 30_000)]
            return cls(column.label, "user", tuple(column.texts[at] for at in shared.tolist()), np.zeros(0))
        edges = column.numbers[1:]
        if len(edges) >= _FEW_NUMBERS:
            shares = np.arange(1, _NUMBER_GROUPS) / _NUMBER_GROUPS
            edges = np.unique(np.quantile(column.numbers[column.cells.indices], shares, method="higher"))
        return cls(column.label, "user", (), edges)

    def within(self, table: SideTable | None) -> Self:
        """Drop the groups that no row of the user table has any more."""
        held = {
            text for column in (table.columns if table else ()) if column.label == self.label for text in column.texts
        }
        return replace(self, texts=tuple(text for text in self.texts if text in held))

    def of_time(self, seconds: Array) -> Array:
        days, rest = np.divmod(seconds, _DAY)
        return (rest // (3600 * _HOURS_IN_GROUP) if self.source == "hour" else days % 7).astype(np.int16)

    def of_users(self, table: SideTable | None, rows: Array) -> Array:
        """Return the group of some rows of the user table, or -1."""
        column = next((each for each in (table.columns if table else ()) if each.label == self.label), None)
        if column is None or column.kind == "vector" or (column.kind == "text") != bool(self.texts):
            return np.full(len(rows), -1, np.int16)
        used, seats = np.unique(column.codes[rows], return_inverse=True)
        values = column.texts if self.texts else column.numbers
        return np.array([self.of_value(values[at]) if at < len(values) else -1 for at in used.tolist()], np.int16)[
            seats
        ]

    def of_value(self, value: Any) -> int:
        if self.texts:
            return self._groups.get(spelling(value).casefold(), -1)
        try:
            number = float(value)
        except (TypeError, ValueError):
            moment = as_moment(value)
            number = np.nan if moment is None else np.datetime64(moment, "s").astype(float)
        return int(np.searchsorted(self.edges, number, "right")) if np.isfinite(number) else -1

    def phrase(self, group: int, log: EventLog) -> str:
        if self.source in ("hour", "weekday"):
            return "Popular at this time of day" if self.source == "hour" else "Popular on this day of the week"
        if self.source == "user" and not self.texts:
            return f"Popular with people of your {self.label}"
        value = self.texts[group] if self.texts else log.coding.context[self.label].ids[group]
        if any(word in self.label.casefold() for word in ("country", "city", "region", "state", "town")):
            return f"Popular in {value}"
        return f"Popular where {self.label} is {value}"

    def check(self) -> None:
        expect_array(self.edges, "groups of users", np.float64, (None,))
        expect(0 < self.prior < np.inf and 0 < self.gain < np.inf, "groups of users")

    @cached_property
    def _groups(self) -> dict[str, int]:
        return {text.casefold(): at for at, text in reversed(list(enumerate(self.texts)))}


def groups_of_users(groupings: tuple[Grouping, ...], log: EventLog, table: SideTable | None, old: Array | None = None,
                    changed: Vocabulary | None = None) -> Array:  # fmt: skip
    """Return people x groupings, with -1 where the user table does not tell: anew, or `old` but for some users."""
    groups = np.full((log.users.n_people, len(groupings)), -1, np.int16)
    if old is not None:
        groups[: len(old)] = old
    if table is not None:
        changed = table.ids if changed is None else changed
        people, rows = log.users.people(list(changed.ids)), changed.positions_in(table.ids)
        is_known = (people >= 0) & (rows >= 0)
        for at, grouping in enumerate(groupings):
            if grouping.source == "user":
                groups[people[is_known], at] = grouping.of_users(table, rows[is_known])
    return groups


def groups_of(
    groupings: tuple[Grouping, ...], by_user: Array, people: Array, context: dict[str, Array], times: Array
) -> Array:
    """Return the group in each grouping of some events or requests, or -1."""
    groups = np.full((len(people), len(groupings)), -1, np.int16)
    known = np.flatnonzero((people >= 0) & (people < len(by_user)))
    groups[known] = by_user[people[known]]
    for at, grouping in enumerate(groupings):
        if grouping.source != "user":
            groups[:, at] = context[grouping.label] if grouping.source == "visit" else grouping.of_time(times)
    return groups


def telling_groupings(log: EventLog, batch: Batch, rows: Array, table: SideTable | None) -> tuple[Grouping, ...]:
    """Return the groupings whose counts, in these rows, foretell the events of other people."""
    none = np.zeros(0)
    found = [Grouping(label, "visit", (), none) for label in log.coding.context]
    found += [Grouping.of_column(column) for column in (table.columns if table else ()) if column.kind != "vector"]
    times = batch.time[rows] if log.coding.is_dated and log.clock.period else none
    if len(times) and np.ptp(times) > 8 * 7 * _DAY:
        found += [Grouping("hour", "hour", (), none), Grouping("weekday", "weekday", (), none)]
    groupings, people = tuple(found), batch.person[rows]
    context = dict(zip(log.coding.context, batch.context[rows].T, strict=True))
    groups, kept = groups_of(groupings, groups_of_users(groupings, log, table), people, context, times), []
    for grouping, own in zip(groupings, groups.T, strict=True):
        if grouping.source in (
            "hour",
            "weekday",
        ):  # the two halves must share no week either, or one day's hit would tell
            own = np.where((times // (7 * _DAY) + people) % 2 == 0, own, -1)
        prior, gain = _held_out_gain(own, batch.item[rows], people)
        kept += [replace(grouping, prior=prior, gain=gain)] * (gain > _LEAST_GAIN)
    return tuple(sorted(kept, key=lambda grouping: -grouping.gain)[:_MOST_GROUPINGS])


def _held_out_gain(groups: Array, items: Array, people: Array) -> tuple[float, float]:
    """Return the best prior, and what it gains on each half of the people from the other's counts, if that is sure."""
    groups, items = _commonest(groups, _SCREENED_GROUPS), _commonest(items, _SCREENED_ITEMS)
    is_used = (groups >= 0) & (items >= 0)
    groups, items, people = groups[is_used], items[is_used], people[is_used]
    if not groups.any():
        return 0.0, 0.0
    shape, halves = (2, groups.max() + 1, items.max() + 1), people % 2
    counts = np.bincount(np.ravel_multi_index((halves, groups, items), shape), minlength=np.prod(shape)).reshape(shape)
    shares = (counts.sum(axis=1, keepdims=True) + 0.1) / (counts.sum(axis=(1, 2), keepdims=True) + 0.1 * shape[2])
    expected, best = counts.sum(axis=2, keepdims=True) * shares, (0.0, 0.0)
    for prior in _PRIORS:
        lifts = (counts + prior) / (expected + prior)
        gains = np.log(lifts[1 - halves, groups, items] / (lifts * shares).sum(axis=2)[1 - halves, groups])
        by_person = np.bincount(people, gains)
        if by_person.sum() > _SIGNIFICANT * np.linalg.norm(by_person) and gains.mean() > best[1]:
            best = prior, float(gains.mean())
    return best


def _commonest(values: Array, most: int) -> Array:
    """Number the commonest values from 0, and give the others, and -1, a -1."""
    counts = np.bincount(values + np.int64(1))[1:]
    numbers = np.full(len(counts) + 1, -1)
    best = np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts))]
    numbers[best] = np.arange(len(best))
    return numbers[values]
