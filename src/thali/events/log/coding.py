"""How the fit coded its log, so that later events are coded in the same way."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from thali.data.ids import Vocabulary, spelling
from thali.data.kinds import usual_role
from thali.events.log.history import GOAL, INTEREST, NEGATIVE, SHOWN, UNSEEN
from thali.numerics.arrays import Array, expect

KINDS = 6  # kinds of interest that the ranker tells apart; any rarer ones share the last place
ROLE_NAMES = {GOAL: "goal", INTEREST: "interest", UNSEEN: "interest", NEGATIVE: "negative", SHOWN: "shown"}
MOST_KINDS, MOST_CONTEXT_VALUES = 255, 30_000  # further kinds share a code, and further values are unknown


@dataclass(frozen=True, eq=False)
class Coding:
    """Kind 0 is a goal, and the kind of an event that has none. Kinds are told apart in any letter case."""

    kinds: tuple[str, ...]  # the first is "" if the fit's log had no kinds
    roles: tuple[int, ...]
    negative: tuple[str, ...] | None  # the kinds that were named so, in lower case; None for their usual names
    shown: tuple[str, ...] | None
    has_steps: bool  # if not, each event is a step of its own, in no order
    has_baskets: bool  # enough steps hold several items to learn carts from
    is_dated: bool  # times were dates, and are kept as seconds since 1970
    typical_weight: float  # 0 if the log had no weights
    context: dict[str, Vocabulary]  # the values of each column that describes a visit

    def role_of(self, kind: Any) -> int:
        """Return any kind's role. One that the fit never saw is no goal, unless it had none and this is a purchase."""
        folded = spelling(kind).casefold()
        if (code := self._codes.get(folded)) is not None:
            return self.roles[code]
        role = role_by_name(folded, self.negative, self.shown)
        is_purchase = not self.kinds[0] and usual_role(folded) == "purchase"
        return role if role is not None else GOAL if is_purchase else UNSEEN

    def with_kinds(self, kinds: Vocabulary) -> tuple[Self, Array, Array]:
        """Add the kinds that are new. Return the code and the role of each, and lastly of no kind."""
        coding, codes, roles = self, [], []
        for kind in map(spelling, kinds):
            roles.append(role := coding.role_of(kind))
            if kind.casefold() not in coding._codes and role != GOAL and len(coding.kinds) < MOST_KINDS:
                coding = replace(coding, kinds=(*coding.kinds, kind), roles=(*coding.roles, role))
            codes.append(coding._codes.get(kind.casefold(), 0 if role == GOAL else MOST_KINDS))
        return coding, np.array([*codes, 0], np.uint8), np.array([*roles, GOAL], np.uint8)

    def with_context(self, context: dict[str, tuple[Vocabulary, Array]], count: int) -> tuple[Self, Array]:
        """Add the values that are new, and return the codes of `count` rows."""
        known, codes = dict(self.context), np.full((count, len(self.context)), -1, np.int16)
        for at, (column, old) in enumerate(self.context.items()):
            if column in context:
                values, rows = context[column]
                if len(new := np.flatnonzero(values.positions_in(old) < 0)) and len(old) < MOST_CONTEXT_VALUES:
                    commonest = np.argsort(-np.bincount(rows + 1, minlength=len(values) + 1)[new + 1], kind="stable")
                    added = values.take(new[commonest[: MOST_CONTEXT_VALUES - len(old)]])
                    known[column] = Vocabulary((*old, *map(spelling, added)))
                codes[:, at] = np.append(values.positions_in(known[column]), -1)[rows]
        is_same = all(known[column] is old for column, old in self.context.items())
        return self if is_same else replace(self, context=known), codes

    def context_code(self, column: str, value: Any) -> int:
        """Return the code of a value, in any letter case if need be, or -1."""
        values, text = self.context[column], spelling(value)
        if (code := int(values.positions([text])[0])) >= 0 or not text:
            return code
        return next((at for at, known in enumerate(values) if str(known).casefold() == text.casefold()), -1)

    def strengths(self, weights: Array | None, count: int) -> Array:
        if not self.typical_weight:
            return np.zeros(0, np.float32)
        ratios = np.ones(count) if weights is None else weights / self.typical_weight
        return np.log2(1 + ratios).clip(1e-3, 40).astype(np.float32)

    @cached_property
    def places(self) -> Array:
        """For each code, its place among the KINDS."""
        is_interest = np.pad(np.array(self.roles) <= INTEREST, (0, 256 - len(self.roles)), constant_values=True)
        return np.minimum(is_interest.cumsum() - 1, KINDS - 1).astype(np.uint8)

    def described(self) -> str:
        pairs = zip(self.kinds, self.roles, strict=True)
        return ", ".join(f"{kind or 'no kind'} ({ROLE_NAMES[role]})" for kind, role in pairs)

    @property
    def is_shop(self) -> bool:
        """Whether all interest is purchases, as far as the kinds or, without any, the baskets tell."""
        kinds = [kind for kind, role in zip(self.kinds, self.roles, strict=True) if role <= UNSEEN]
        return all(usual_role(kind) == "purchase" if kind else self.has_baskets for kind in kinds)

    @property
    def context_sizes(self) -> list[int]:
        return list(map(len, self.context.values()))

    def check(self) -> None:
        expect(0 < len(self.kinds) == len(self.roles) <= MOST_KINDS and self.roles[0] == GOAL, "the log's kinds")
        expect(set(self.roles) <= ROLE_NAMES.keys() and 0 <= self.typical_weight < float("inf"), "the log's coding")
        for values in self.context.values():
            values.check()

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {"": 0} | {kind.casefold(): code for code, kind in enumerate(self.kinds)}


def role_by_name(folded: str, negative: tuple[str, ...] | None, shown: tuple[str, ...] | None) -> int | None:
    """Return NEGATIVE or SHOWN for a kind that is named as one or, where none are named, has a usual name for one."""
    for role, named in ((NEGATIVE, negative), (SHOWN, shown)):
        if named is not None and folded in named:
            return role
    for role, named in ((NEGATIVE, negative), (SHOWN, shown)):
        if named is None and usual_role(folded) == ROLE_NAMES[role]:
            return role
    return None
