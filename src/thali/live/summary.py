"""An experiment's result in words."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from thali.errors import counted
from thali.live.lift import LEAST_CONVERSIONS, LEAST_USERS, SMALLEST_LIFT, Lift, growth_needed, is_split_sound
from thali.numerics.arrays import Array


class Summary(NamedTuple):
    summary: str
    winner: str | None = None
    days_left: float | None = None
    split_ok: bool = True


def summarise(
    results: Sequence[dict[str, Any]], lifts: Sequence[Lift | None], shares: Array, metric: str, days: float | None
) -> Summary:
    """`days` is how long it has run, or None once it has stopped."""
    users = np.array([row["users"] for row in results])
    if not is_split_sound(users, shares):
        found, wanted = (" : ".join(f"{share:.0%}" for share in each) for each in (users / users.sum(), shares))
        text = f"The split of users is {found}, where {wanted} was set, so the results cannot be trusted."
        return Summary(f"{text} Look for a cache in front of the lists, or a variant that fails.", split_ok=False)
    control, what = results[0]["variant"], metric.replace("_", " ")
    known = {row["variant"]: each for row, each in zip(results[1:], lifts, strict=True) if each is not None}
    if not known:
        return _too_early(users, sum(row["conversions"] for row in results), days)
    best = max(known, key=lambda name: (known[name].low > 0, known[name].difference))
    standing = f"the {what} of {best} is {_compared(known[best], control)}"
    if known[best].low > 0:
        return Summary(f"{best} wins: its {what} is {_compared(known[best], control)}.", best)
    undecided = [each for each in known.values() if each.high is None or each.high >= 0]
    if not undecided and len(known) == len(lifts):
        return Summary(f"{control} wins: {standing}.", control)
    if days is None:
        return Summary(f"It was stopped with no winner: {standing}.")
    if not undecided:
        return _too_early(users, sum(row["conversions"] for row in results), days)
    leader = max(undecided, key=lambda each: each.difference)
    left = days * max(growth_needed(leader, len(results)) - 1, 0.05)
    size = "that size" if abs(leader.difference) >= SMALLEST_LIFT else f"{SMALLEST_LIFT:.0%}"
    return Summary(f"No winner yet: {standing}, and a difference of {size} needs {_longer(left)}.", days_left=left)


def _too_early(users: Array, conversions: int, days: float | None) -> Summary:
    so_far = f"{counted(int(users.sum()), 'user')} and {counted(conversions, 'conversion')}"
    if days is None:
        return Summary(f"It was stopped with {so_far}, too few to compare.")
    if not conversions or not users.min():
        return Summary(f"No winner yet: with {so_far}, it is too early to say how much longer the test needs.")
    left = days * max(LEAST_USERS / users.min() - 1, LEAST_CONVERSIONS * len(users) / 2 / conversions - 1, 0.05)
    return Summary(f"No winner yet: with {so_far}, a first comparison needs {_longer(left)}.", days_left=float(left))


def _compared(result: Lift, control: str) -> str:
    if result.lift is None:
        return f"above that of {control}, which is nil"
    interval = f"at least {result.low:+.1%}" if result.high is None else f"{result.low:+.1%} to {result.high:+.1%}"
    return (
        f"{abs(result.lift):.1%} {'below' if result.lift < 0 else 'above'} that of {control} (95% interval: {interval})"
    )


def _longer(days: float) -> str:
    if days > 365:
        return "more than another year"
    for unit, per_day in (("day", 1), ("hour", 24)):
        if days * per_day >= 1.5:
            return f"about {round(days * per_day)} more {unit}s"
    return f"about {counted(max(round(days * 24 * 60), 1), 'more minute')}"
