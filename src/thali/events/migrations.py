"""Event models of format 2, which held every history: they are fitted again on those."""

from typing import Any

import numpy as np

from thali.data.ids import Vocabulary, as_list, spelling
from thali.data.items import SideTable
from thali.errors import collect_notes
from thali.events.fit.source import Source
from thali.events.fit.trainer import train
from thali.events.log.clock import Clock
from thali.events.log.coding import Coding, role_by_name
from thali.events.log.history import GOAL, INTEREST, History
from thali.events.log.intake import split_shown
from thali.events.log.log import Arrivals
from thali.events.log.users import Users
from thali.events.record import Inventory
from thali.model.records import flatten, restore
from thali.model.run import Run
from thali.numerics.arrays import starts_of
from thali.numerics.threads import Workers, one_blas_thread

_TOLD_APART = 6  # kinds; rarer ones shared the last code


def from_format_2(tree: dict[str, Any]) -> dict[str, Any]:
    tables: dict[str, SideTable | None] = {**restore(tree["tables"], dict[str, SideTable])}
    with Workers(None) as workers, one_blas_thread(), collect_notes(quiet=True):
        source = _source(tree["record"], tree["settings"].get("goal")).settled(keeps_steps=True).with_clicks()
        run = Run(tree["settings"].get("random_state", 0), workers)
        record = train(source.with_tables(tables.get("items"), None), tables, run, None)
    facts = tree["account"]["facts"] | run.account.facts
    return tree | {
        "record": flatten(record),
        "account": tree["account"] | {"facts": facts, "traces": flatten(run.account.traces)},
    }


def _source(old: dict[str, Any], goal: Any) -> Source:
    users, items = (restore(old[side], Vocabulary) for side in ("users", "items"))
    events, coded, clock = old["evidence"]["history"], old["coding"], old["evidence"]["clock"]
    kinds, roles = _kinds(coded, goal)
    order = np.arange(len(kinds))
    order[[0, roles.index(GOAL)]] = roles.index(GOAL), 0  # kind 0 must be a goal
    count, times, is_dated = len(events["item"]), np.array(events["time"]), coded["is_dated"]
    if len(times) and not is_dated:  # Unix times stayed in their own unit
        unit = next((unit for unit in (1, 1e3, 1e6, 1e9) if 1e8 <= np.median(times) / unit < 5e9), None)
        times, is_dated = times / (unit or 1), unit is not None
    role = np.array(roles, np.uint8)[events["kind"]]
    if len(kinds) > _TOLD_APART:
        role = np.where(events["kind"] < _TOLD_APART - 1, role, np.where(events["is_goal"], GOAL, INTEREST)).astype(
            np.uint8
        )
    starts, item, opens = (np.array(events[name]) for name in ("starts", "item", "opens"))
    columns = starts, item, opens, order.astype(np.uint8)[events["kind"]]
    none = np.zeros(0, np.int64)
    history = History(*columns, role, times, np.array(events["strength"]), none, none, np.zeros((count, 0), np.int16))
    history._replace(role=0 * role).check(len(items), [])
    rows, slates = split_shown(Arrivals(history.items.owners(), history._replace(starts=np.array([0, count])), None))
    history = rows.events._replace(starts=starts_of(np.bincount(rows.person, minlength=history.n_people)))
    flags = coded["has_steps"], coded["has_baskets"], is_dated
    coding = Coding(
        tuple(kinds[at] for at in order),
        tuple(roles[at] for at in order),
        None,
        None,
        *flags,
        coded["typical_weight"],
        {},
    )
    inventory = Inventory(items, np.zeros(len(items), np.uint8), np.full(len(items), -1.0), old["lists_unsold"])
    return Source(Users(users, history.n_people), inventory, coding, Clock(clock["ordered"]), history, slates)


def _kinds(coded: dict[str, Any], goal: Any) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """Every kind was a goal or plain interest. Those with a usual name for another role get it now."""
    kinds = tuple(map(spelling, restore(coded["kinds"], Vocabulary))) or ("",)
    named = {spelling(kind) for kind in as_list(goal)}
    roles = [GOAL if at < max(coded["n_goals"], 1) else INTEREST for at in range(len(kinds))]
    usual = [None if kind in named else role_by_name(kind.casefold(), None, None) for kind in kinds]
    new = [role if other is None else other for role, other in zip(roles, usual, strict=True)]
    return kinds, tuple(new if GOAL in new[: _TOLD_APART - 1] else roles)
