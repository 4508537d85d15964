"""Finding ids and names from part of their text, or from a misspelling, among millions."""

import re
import string
import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from thali.numerics import _search
from thali.numerics.arrays import Array
from thali.numerics.keys import pack, unpack

_PUNCTUATION = string.punctuation.encode()
_AS_SPACES = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))
_INSIDE_WORDS = b".'&"  # as in E.T. and M&M's
_ENDINGS = ((b"s", b""), (b"es", b""), (b"ies", b"y"), (b"ves", b"f"), (b"ves", b"fe"), (b"y", b"ies"))
_OTHER_FORM = 2  # a fault, between the kernel's two
_PLAIN_LETTERS = {"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"}  # which NFKD leaves whole
_ACCENTS_AND_MARKS = re.compile("[\u0300-\u036f\u2010-\u201f]")
_SMALL_TEXT = 1 << 17  # bytes of labels, up to which a misspelling is compared with every one
_MOST_SEARCHED = 200_000  # labels, up to which it is also looked for inside them
_NEIGHBOURS = 200
_LONGEST_QUERY = 200


def _simplified(text: str) -> bytes:
    """Drop letter case and accents."""
    if text.isascii():
        return text.lower().encode()
    text = _ACCENTS_AND_MARKS.sub("", unicodedata.normalize("NFKD", text).casefold())
    for letter, plain in _PLAIN_LETTERS.items():
        text = text.replace(letter, plain)
    return text.encode(errors="replace")


def _other_forms(word: bytes) -> list[bytes]:
    """Guess an English word's singular, and a plural that does not hold it. A wrong guess is seldom a word."""
    forms = [word.removesuffix(ending) + other for ending, other in _ENDINGS if word.endswith(ending)]
    return [form for form in forms if len(form) >= 3 and not word.endswith(b"ss")]


class LabelIndex:
    """Labels without case, accents or punctuation, as the lines of one text. `owners` has each label's position."""

    def __init__(self, labels: Sequence[str], owners: Array) -> None:
        lines = "".join(label.replace("\n", " ") + "\n" for label in labels)
        self._text, self._owners = _simplified(lines).translate(None, _PUNCTUATION), owners
        self._bytes = np.frombuffer(self._text, np.uint8)
        self._starts = np.append(0, np.flatnonzero(self._bytes == ord("\n")) + 1)
        self._lengths = np.diff(self._starts).astype(np.int32)

    def search(self, text: str, n: int) -> tuple[list[int], int]:
        """Return the first n positions with a label that holds every word of `text`, and how many there are.

        A plural also finds its singular. Whole words lead, then labels that start with the first, then short ones.
        """
        words = list(dict.fromkeys(_simplified(text[:_LONGEST_QUERY]).translate(_AS_SPACES, _INSIDE_WORDS).split()))
        if not words:
            return [], 0
        labels, faults = np.arange(len(self._owners)), np.zeros(len(self._owners), np.int32)
        for place, word in enumerate(words):
            grades = self._grades(word, labels)
            for form in _other_forms(word):
                other = self._grades(form, labels)
                grades = np.where(other < _search.IN_A_WORD, np.minimum(grades, other + _OTHER_FORM), grades)
            kept = np.flatnonzero(grades != _search.ABSENT)
            labels, grades = labels[kept], grades[kept]
            faults = faults[kept] + grades - (grades & _search.NOT_FIRST) * (place > 0)
        ranks = pack(faults << 20 | np.minimum(self._lengths[labels], 2**20 - 1), labels)
        best = np.sort(np.partition(ranks, 2 * n)[: 2 * n] if 2 * n < len(ranks) else ranks)  # an id and its name
        found = np.zeros(len(self._owners), bool)
        found[self._owners[labels]] = True
        return list(dict.fromkeys(self._owners[unpack(best)[1]].tolist()))[:n], int(found.sum())

    def _grades(self, word: bytes, labels: Array) -> Array:
        line = np.frombuffer(word + b"\n", np.uint8)
        wanted = _search.signatures(line, np.array([0, len(line)]))[0]
        return _search.grades(self._bytes, self._starts, self._signatures, line[:-1], wanted, labels)

    def close_matches(self, text: str, n: int) -> list[int]:
        """Return up to n positions whose label holds `text` or is spelled nearly like it.

        A slip leaves the start or the end of a label intact, so in a long list only the labels that sort next to
        `text`, read forwards or backwards, are compared with it.
        """
        from rapidfuzz import fuzz, process

        query = _simplified(text[:_LONGEST_QUERY]).translate(None, _PUNCTUATION)
        choices = {} if self._orders else dict(enumerate(self._text.split(b"\n")[:-1]))
        for step, order in self._orders.items():
            at = bisect_left(order, query[::step], key=lambda label: self._label(label)[::step])
            for label in order[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS].tolist():
                choices[label] = self._label(label)[:_LONGEST_QUERY]
        alike = process.extract(query, choices, scorer=fuzz.ratio, score_cutoff=60, limit=n) if query else []
        holding = self.search(text, n)[0] if len(self._owners) <= _MOST_SEARCHED else []
        return list(dict.fromkeys(holding + [int(self._owners[label]) for _, _, label in alike]))[:n]

    @cached_property
    def _orders(self) -> dict[int, Array]:
        """The labels in order, read forwards (1) and backwards (-1)."""
        if len(self._text) <= _SMALL_TEXT:
            return {}
        forwards, backwards = self._text.split(b"\n")[:-1], self._text[::-1].split(b"\n")[:0:-1]
        return {
            step: np.array(sorted(range(len(labels)), key=labels.__getitem__), np.int32)
            for step, labels in ((1, forwards), (-1, backwards))
        }

    def _label(self, label: int) -> bytes:
        return self._text[self._starts[label] : self._starts[label + 1] - 1]

    @cached_property
    def _signatures(self) -> Array:
        return _search.signatures(self._bytes, self._starts)
