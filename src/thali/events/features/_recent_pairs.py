"""What lately came with and after some items, read off the journal when asked."""

from typing import Any

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel

COLUMNS = (
    *("next after last", "next after last, fast", "soon after last", "before last", "with last"),
    *("soon after earlier", "soon after earlier, fast", "around earlier", "with cart", "most with cart", "after cart"),
)
FLOOR = len(COLUMNS)  # a last column: a sure lower bound on the item's chance, from events since the fit alone
LAST, EARLIER, CART = range(3)  # what a source is to its request
MOST_READ = 1600  # events, for a source
_MOST_OCCURRENCES, _STEPS, _MOST_AROUND = 120, 3, 60
_NEXT, _FAST, _SOON, _BEFORE, _WITH, _NEW = range(6)
_FAST_ROWS, _FADE, _PRIOR = 500.0, 0.6, 3.0


@inline
def _read_source(journal: Any, source: int, way: int, asker: int, counts: Array, touched: Array) -> Any:
    """Count what stands around the source's latest events. Return how many items did, and the events' own counts."""
    (person, item, opens, is_counted, basket), (previous, following, earlier, _, heads), length, n_fitted, ordered = (
        journal
    )
    row, n_touched, read, last_person = heads[source] if source < len(heads) else -1, 0, 0, -2
    seen = fast_seen = new_seen = 0.0
    while row >= 0 and seen < _MOST_OCCURRENCES and read < MOST_READ:
        # One person's run of events on an item counts once, and the asker's own are in their history already.
        if row < length and (person[row] < 0 or (person[row] != asker and person[row] != last_person)):
            last_person, is_new, fast = person[row], row >= n_fitted, np.exp2((row - length) / _FAST_ROWS)
            seen, fast_seen, new_seen = seen + 1, fast_seen + fast, new_seen + is_new
            for direction in range(2):
                at, steps, weight = row, 0, 1 / _FADE
                for _ in range(_MOST_AROUND):
                    other = previous[at] if direction else following[at]
                    if other < 0 or other >= length or (person[row] < 0 and basket[other] != basket[row]):
                        break
                    if ordered and person[row] >= 0 and opens[at if direction else other]:
                        steps, weight = steps + 1, weight * _FADE
                        if steps > (_STEPS if way != CART else 1 - direction):
                            break
                    at, read, partner = other, read + 1, item[other]
                    if not is_counted[other] or partner == source:
                        continue
                    touched[n_touched] = partner
                    n_touched += counts[partner, _SOON] + counts[partner, _BEFORE] + counts[partner, _WITH] == 0
                    if steps == 0:
                        counts[partner, _WITH] += 1
                    elif direction:
                        counts[partner, _BEFORE] += weight
                    else:
                        counts[partner, _NEXT] += steps == 1
                        counts[partner, _FAST] += fast * weight * weight
                        counts[partner, _SOON] += weight
                    is_answer = steps == 0 if way == CART or not ordered else steps == 1 and not direction
                    counts[partner, _NEW] += is_new and is_answer
        row = earlier[row]
    return n_touched, seen, fast_seen, new_seen


@kernel
def recent_pairs(journal: Any, sources: Any, askers: Array, buffers: Any, out: Any, masses: Array) -> None:
    """Fill `out` with each request's partners and their COLUMNS, and `masses` with how much its sources were seen.

    A source's value is LAST, EARLIER or CART. `buffers` are zeros: six and one for each item, and a list of any.
    """
    counts, slots, touched = buffers
    count = 0
    for request in range(len(askers)):
        for entry in range(sources.starts[request], sources.starts[request + 1]):
            way = sources.values[entry]
            n_touched, seen, fast_seen, new_seen = _read_source(
                journal, sources.indices[entry], way, askers[request], counts, touched
            )
            masses[request, way] += seen
            masses[request, 3] += fast_seen * (way == LAST)
            slow, fast = 1 / (seen + _PRIOR), 1 / (fast_seen + _PRIOR)
            for partner in touched[:n_touched]:
                if slots[partner] == 0:
                    out.indices[count], slots[partner] = partner, count + 1
                    for column in range(FLOOR + 1):
                        out.values[count, column] = 0
                    count += 1
                at = slots[partner] - 1
                if way == LAST:
                    for column in range(5):
                        out.values[at, column] += counts[partner, column] * (fast if column == _FAST else slow)
                elif way == EARLIER:
                    out.values[at, 5] += counts[partner, _SOON] * slow
                    out.values[at, 6] += counts[partner, _FAST] * fast
                    out.values[at, 7] += (counts[partner, _BEFORE] + counts[partner, _WITH]) * slow
                else:
                    out.values[at, 8] += counts[partner, _WITH] * slow
                    out.values[at, 9] = max(out.values[at, 9], counts[partner, _WITH] * slow)
                    out.values[at, 10] += counts[partner, _NEXT] * slow
                if way != EARLIER:
                    sure = counts[partner, _NEW] - 3 * np.sqrt(counts[partner, _NEW])
                    out.values[at, FLOOR] = max(out.values[at, FLOOR], min(sure / (new_seen + 1), 0.9))
                for column in range(6):
                    counts[partner, column] = 0
        for at in range(out.starts[request], count):
            slots[out.indices[at]] = 0
        out.starts[request + 1] = count
