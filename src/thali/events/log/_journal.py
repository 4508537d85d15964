"""Walks along histories and along the journal's links."""

from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel

FIRST, ONCE = 1, 2


@kernel
def follow_chains(
    heads: Array, previous: Array, seats: Array, first: int, stop: int, starts: Array, out: Array
) -> None:
    """Set `starts` to where each seat's rows from `first` to `stop` would start in `out`. If it has room, fill it."""
    for at, seat in enumerate(seats):
        count, row = 0, heads[seat] if 0 <= seat < len(heads) else -1
        while row >= first:
            if row < stop:
                count += 1
                if len(out):
                    out[starts[at + 1] - count] = row
            row = previous[row]
        starts[at + 1] = starts[at] + count


@kernel
def mark_firsts(starts: Array, items: Array, opens: Array, roles: Array, seen: Array, marks: Array) -> None:
    """Mark a person's FIRST event on an item, and the goal events that count ONCE for an item in a step.

    Only the roles 0 and 1 count. `seen` holds two zeros for each item, before and after.
    """
    for person in range(len(starts) - 1):
        step = 0
        for event in range(starts[person], starts[person + 1]):
            step += opens[event]
            place = 2 * items[event]
            if roles[event] <= 1:
                marks[event] = FIRST * (seen[place] == 0) + ONCE * (roles[event] == 0 and seen[place + 1] != step + 1)
                seen[place] = 1
                if roles[event] == 0:
                    seen[place + 1] = step + 1
        for event in range(starts[person], starts[person + 1]):
            seen[2 * items[event]] = seen[2 * items[event] + 1] = 0
