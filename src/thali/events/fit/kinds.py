"""Giving each kind of event its role."""

from typing import Any

import numpy as np

from thali.data.ids import as_list, is_one, spelling
from thali.errors import InputError, examples, option, shown, warn
from thali.events.log.coding import MOST_KINDS, ROLE_NAMES, role_by_name
from thali.events.log.history import GOAL, INTEREST, NEGATIVE, SHOWN
from thali.numerics.arrays import Array

_MEANINGS = {NEGATIVE: "against its item", SHOWN: "as only shown"}


def named_kinds(setting: str, value: Any) -> tuple[str, ...] | None:
    """Check a setting that names kinds, and return them in lower case."""
    if not (is_one(value) or isinstance(value, list | tuple | set | frozenset)):
        raise InputError(
            f"{setting} must be a kind of event or a list of them, but got {shown(value)}.", argument=setting
        )
    return None if value is None else tuple(sorted({spelling(kind).casefold() for kind in as_list(value)} - {""}))


def kinds_and_roles(kinds: list[str], counts: Array, settings: dict[str, tuple[str, ...] | None]) -> dict[str, int]:
    """Return the role of each kind: goals first, then by falling `counts`. Without kinds, "" stands for all events."""
    goal, folded = settings["goal"], [kind.casefold() for kind in kinds]
    _check(kinds, folded, settings)
    roles: dict[str, int] = {}
    for at in np.argsort(-counts, kind="stable").tolist():
        role = (
            GOAL if goal and folded[at] in goal else role_by_name(folded[at], settings["negative"], settings["shown"])
        )
        if folded[at] not in map(str.casefold, roles):
            roles[kinds[at]] = role if role is not None else INTEREST if goal else GOAL
    if kinds and GOAL not in roles.values():
        raise InputError(
            f"Every kind of event in the log ({examples(kinds, 10)}) is negative or only shown, so there is nothing to "
            f"predict. Name what to predict with {option('goal')}.",
            argument="goal",
        )
    for role, meaning in _MEANINGS.items():
        if settings[ROLE_NAMES[role]] is None and (found := [kind for kind in roles if roles[kind] == role]):
            remedy = f"{option(ROLE_NAMES[role])} names others, or none."
            warn(f"Counted each event of the kind {examples(found, 10)} {meaning}. {remedy}")
    ordered = sorted(roles.items(), key=lambda pair: pair[1] != GOAL)
    return dict(ordered[:MOST_KINDS]) or {"": GOAL}


def _check(kinds: list[str], folded: list[str], settings: dict[str, tuple[str, ...] | None]) -> None:
    goal = settings["goal"]
    if goal == ():
        raise InputError("goal must name at least one kind of event, or be None for all.", argument="goal")
    if goal and not kinds:
        problem = (
            f"goal is {examples(goal)}, but the log has no kinds of event. Name their column with {option('event')}."
        )
        raise InputError(problem, argument="goal")
    taken: set[str] = set()
    for setting, named in settings.items():
        if twice := taken.intersection(named or ()):
            raise InputError(f"{setting} names {examples(twice)}, which has another role already.", argument=setting)
        taken.update(named or ())
        if missing := [kind for kind in named or () if kind not in folded]:
            known = examples(kinds, 10) or "none"
            problem = f"{setting} names {examples(missing)}, but the log's kinds of event are {known}."
            if setting == "goal":
                raise InputError(problem, argument="goal")
            warn(f"{problem} It holds for later events.")
