"""Ids that mean nobody or nothing: `NULL`, `(not set)`, a guest's 0."""

from collections.abc import Sequence
from string import capwords

import numpy as np

from thali.data.ids import Id, Vocabulary
from thali.data.tables.values import NULL_WORDS
from thali.numerics.arrays import Array


def _cased(*words: str) -> frozenset[str]:
    cases = (str.lower, str.upper, str.title, str.capitalize, capwords, str)
    return frozenset(case(word) for word in words for case in cases)


_BLANKS = _cased("null", "none", "nil", "NaN", "n/a", "not set")  # each could be a real id, until it is in several rows
_PEOPLE = _cased(
    *(
        form.format(word)
        for word in ("guest", "anonymous", "unknown", "walk-in", "walk in")
        for form in ("{}", "({})", "{} user", "{}_user", "{} customer", "{} checkout")
    )
)
# These are real ids, unless they are unlike the others.
CODES: frozenset[Id] = frozenset({0, -1, "-1", "NA", "-", "?", *("0" * width for width in range(1, 13))})
SUSPECTS: frozenset[Id] = NULL_WORDS | _BLANKS | _PEOPLE | CODES
_PERSONS = ("user", "customer", "device")  # roles
_SAMPLE = 1000  # of the other ids, which are in order
_LEAST_ROWS = 20  # to judge a code by


def placeholders(ids: Vocabulary, positions: Array, suspects: Sequence[Id], role: str, known: Sequence[Id]) -> list[Id]:
    """Return those of the `suspects`, which are among the `ids` of a role, that stand for no one thing.

    A small batch shows little, so its users are also compared with those `known` from earlier data.
    """
    counts = np.bincount(positions + 1, minlength=len(ids) + 1)[1:]
    real_counts, is_person = np.delete(counts, list(map(ids.ids.index, suspects))), role in _PERSONS
    peers = known if is_person and len(known) > len(ids) else ids.ids
    others = [str(one) for one in peers[:_SAMPLE] if one not in SUSPECTS]

    def is_placeholder(one: Id) -> bool:
        count = counts[ids.ids.index(one)]
        if one in NULL_WORDS or one in _BLANKS or one in _PEOPLE:
            return one in NULL_WORDS or (is_person or (count > 1 and one in _BLANKS))
        if not is_person and role != "item":
            return False
        if is_person and str(one) == "-1":
            return not any(other.startswith("-") for other in others)
        if max(len(positions), len(peers)) < _LEAST_ROWS or len(others) < 3:
            return False
        return _stands_apart(one, others) or (is_person and len(real_counts) > 2 and _is_a_crowd(count, real_counts))

    return sorted(filter(is_placeholder, suspects), key=str)


def _stands_apart(code: Id, others: list[str]) -> bool:
    """Tell a word among numbers, a number among words, or a 0 far below the rest."""
    numbers = np.sort([float(one) for one in others if one.removeprefix("-").isdecimal()])
    if len(numbers) < len(others):
        return code != "NA" and not len(numbers) and max(map(len, others)) > 2
    if code in ("NA", "-", "?"):
        return True
    return bool(numbers[0] > 50 * np.median(np.diff(numbers)))


def _is_a_crowd(count: int, others: Array) -> bool:
    """Tell whether a user has far more rows than any other, unless the users are numbered from the busiest down."""
    is_ranked = len(others) > 10 and others[:2].min() >= np.sort(others)[-4]
    return bool(count > 2 * others.max() and count > 3 * np.median(others) and count >= 10 and not is_ranked)
