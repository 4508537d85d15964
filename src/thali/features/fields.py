"""The ways to read a column of the item table: as words, as categories or tags, as a number, a date or a vector."""

import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self, TypeAlias

import numpy as np

from thali.data.ids import Vocabulary
from thali.data.items import SideColumn, SideTable
from thali.numerics.arrays import Array, expect, expect_array, single, starts_of
from thali.numerics.keys import run_starts
from thali.numerics.linear import principal_axes
from thali.numerics.rows import Rows

FieldKind: TypeAlias = Literal["words", "categories", "number", "date", "vector"]

NAMES = "item name"  # the label of the items' own names, where no column holds them
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")  # each character counts as a word
_MOST_CHARACTERS = 600  # of a long description
_HASHES = 2**31 - 1
_PAIR_WEIGHT = 0.6  # of two adjacent words, beside each alone
_VECTOR_WIDTH = 96
_NEAR_IN_RANK = 0.15  # the share of the items that lies between two numbers whose similarity is 1/e


@dataclass(frozen=True, eq=False)
class Field:
    """One reading of a column, with a row for each item."""

    label: str
    kind: FieldKind
    terms: Rows  # words and categories: hashes, ascending, which are odd for a pair of words
    numbers: Array  # float32 vectors, or one float64 column whose blanks are NaN
    weight: float = 1.0  # the log-odds that a full match adds to two items' behaving alike
    is_proven: bool = False  # by the data, rather than believed for want of data

    @property
    def has_terms(self) -> bool:
        return self.kind in ("words", "categories")

    @property
    def is_flag(self) -> bool:
        return bool(np.isin(self.terms.indices, _hashes(["0", "1"])).all())

    @cached_property
    def tokens(self) -> tuple[Rows, int]:
        """The TF-IDF rows, of length 1, and their width. Terms of one item alone match nothing, and are left out."""
        _, tokens, holders = np.unique(self.terms.indices, return_inverse=True, return_counts=True)
        values = np.log((np.count_nonzero(self.terms.sizes) + 1) / holders)[tokens]
        if self.kind == "words":
            values *= np.where(self.terms.indices & 1, _PAIR_WEIGHT, 1)
        is_shared, owners = holders > 1, self.terms.owners()
        values[~is_shared[tokens]] /= 2  # or a model number would make a title unlike all others
        values /= np.sqrt(np.bincount(owners, values**2))[owners]
        rows = Rows(self.terms.starts, (is_shared.cumsum() - 1).astype(np.int32)[tokens], single(values))
        return rows.where(is_shared[tokens]), int(is_shared.sum())

    @cached_property
    def ranks(self) -> Array:
        """Each item's place among the numbers, from 0 to 1, or NaN."""
        values = self.numbers[:, 0]
        known = np.sort(values[~np.isnan(values)])
        places = (np.searchsorted(known, values) + np.searchsorted(known, values, "right")) / max(2 * len(known), 1)
        return single(np.where(np.isnan(values), np.nan, places))

    @cached_property
    def vectors(self) -> Array:
        """The vectors, centred, on their leading axes and of length 1. A blank is all zeros."""
        is_given = np.count_nonzero(self.numbers, axis=1) > 0
        if not is_given.any():
            return np.zeros((len(is_given), 1), np.float32)
        given = unit(self.numbers / np.abs(self.numbers).max())
        centred = (given - given[is_given].mean(axis=0)) * is_given[:, None]
        if centred.shape[1] > _VECTOR_WIDTH:
            centred = centred @ principal_axes(centred[:: len(centred) // 20_000 + 1])[1][:, :_VECTOR_WIDTH]
        return unit(centred)

    def matches(self, first: Array, second: Array) -> Array:
        """Return the similarity of each pair of items, which is at most 1."""
        if self.has_terms:
            rows, width = self.tokens
            matrix = rows.matrix(width, rows.data)
            return single((matrix[first] * matrix[second]).sum(axis=1))
        if self.kind == "vector":
            return np.einsum("ij,ij->i", self.vectors[first], self.vectors[second])
        return np.nan_to_num(np.exp(-np.abs(self.ranks[first] - self.ranks[second]) / _NEAR_IN_RANK))

    def reread(self, items: Vocabulary, table: SideTable | None, changed: Array | None = None) -> Self:
        """Read the column again for every item, or only for the `changed` ones, which include all that are new."""
        if changed is None:
            return self._read(items, table)
        new, count = self._read(items.take(changed), table), len(self.terms)
        order = np.arange(len(items))
        order[changed] = count + np.arange(len(changed))
        if len(items) == count and self._holds(new, changed):
            return self
        numbers = new.numbers if new.numbers.shape[1] == self.numbers.shape[1] else self._blank(len(changed)).numbers
        terms = Rows.stacked([self.terms, new.terms]).take(order)
        return replace(self, terms=terms, numbers=np.concatenate([self.numbers, numbers])[order])

    def _holds(self, new: "Field", rows: Array) -> bool:
        old = self.terms.take(rows)
        is_same = np.array_equal(old.starts, new.terms.starts) and np.array_equal(old.indices, new.terms.indices)
        return is_same and np.array_equal(self.numbers[rows], new.numbers, equal_nan=True)

    def _read(self, items: Vocabulary, table: SideTable | None) -> Self:
        column = next((each for each in _columns(items, table) if each.label == self.label), None)
        if column is None and self.label == NAMES and items.names is not None:
            return replace(self._blank(len(items)), terms=_words(items.names))
        if column is None or self.kind not in _kinds(column, every=True):
            return self._blank(len(items))
        read = _field(column, self.kind)
        return replace(self, terms=read.terms, numbers=read.numbers)

    def _blank(self, count: int) -> Self:
        numbers = np.full((count, self.numbers.shape[1]), 0 if self.kind == "vector" else np.nan, self.numbers.dtype)
        return replace(self, terms=Rows.empty(count), numbers=numbers)

    def check(self, n_items: int) -> None:
        self.terms.check("items' words", n_items, _HASHES + 1)
        expect(self.numbers.ndim == 2 and len(self.numbers) == n_items and np.isfinite(self.weight), "items' numbers")
        if self.kind == "vector":
            expect_array(self.numbers, "items' vectors", np.float32, (n_items, None))
        else:
            expect(self.numbers.dtype == np.float64 and self.numbers.shape[1] == (not self.has_terms), "items' numbers")


def read_fields(items: Vocabulary, table: SideTable | None) -> list[Field]:
    """Read every column in each way that it may be meant. Which of them matter is for the data to say."""
    columns = _columns(items, table)
    fields = [_field(column, kind) for column in columns for kind in _kinds(column)]
    if items.names is not None and not any(holds_names(column, items) for column in columns):
        fields.append(Field(NAMES, "words", _words(items.names), np.zeros((len(items), 0))))
    return [field for field in fields if not field.has_terms or field.tokens[1]]


def holds_names(column: SideColumn, items: Vocabulary) -> bool:
    """Tell whether a column, aligned with `items`, gives most of their names."""
    if items.names is None or column.kind != "text":
        return False
    step, texts = max(len(items) // 500, 1), (*column.texts, None)
    pairs = zip(items.names[::step], column.codes[: len(items) : step].tolist(), strict=True)
    agreed = [name == texts[code] for name, code in pairs if name and texts[code]]
    return sum(agreed) > len(agreed) / 2


def unit(vectors: Array) -> Array:
    return single(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12))


def _columns(items: Vocabulary, table: SideTable | None) -> tuple[SideColumn, ...]:
    return () if table is None else table.aligned(items).columns


def _kinds(column: SideColumn, *, every: bool = False) -> Iterator[FieldKind]:
    """Yield the readings that make sense of a column's values, or `every` one that is possible."""
    if column.kind == "vector":
        yield "vector"
        return
    distinct = np.count_nonzero(np.bincount(column.cells.indices))
    if distinct < 2 and not every:
        return
    if column.kind == "text" or (column.kind == "number" and (every or (column.numbers % 1 == 0).all())):
        yield "categories"
    if column.kind != "text" and (every or distinct > 2):
        yield column.kind
    if column.kind == "text" and (every or distinct > len(column.cells.indices) / 4):  # few items share a name
        yield "words"


def _field(column: SideColumn, kind: FieldKind) -> Field:
    cells = column.cells
    if kind == "vector":
        return Field(column.label, kind, Rows.empty(len(cells)), single(column.matrix()))
    if kind in ("number", "date"):
        return Field(column.label, kind, Rows.empty(len(cells)), np.append(column.numbers, np.nan)[column.codes, None])
    used, values = np.unique(cells.indices, return_inverse=True)
    texts = [column.texts[at] if column.kind == "text" else f"{column.numbers[at]:.17g}" for at in used.tolist()]
    if kind == "words":
        words = _words(texts).take(values)
        terms = Rows(words.starts[cells.starts], words.indices)
    else:
        terms = Rows(cells.starts, _hashes([text.casefold() for text in texts])[values])
    return Field(column.label, kind, _distinct(terms), np.zeros((len(cells), 0)))


class _Spacing(dict[int, str]):
    """A table for `str.translate` that puts spaces round words. Polars would hang in a forked child's query."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if unicodedata.category(character)[0] not in "LMN":
            character = " "
        elif unicodedata.name(character, "").startswith(_UNSPACED):
            character = f" {character} "
        return self.setdefault(code, character)


_SPACING = _Spacing()


def _words(texts: Sequence[str | None]) -> Rows:
    """Hash the words of each text, and its pairs of adjacent words. A final "s" does not count."""
    plain = (unicodedata.normalize("NFKC", (text or "")[:_MOST_CHARACTERS]).lower() for text in texts)
    split = [text.translate(_SPACING).split() for text in plain]
    flat = [word.removesuffix("s") for words in split for word in words]
    words = Rows(starts_of(list(map(len, split))), _hashes(flat) & ~1)
    has_next = words.places() < words.sizes[words.owners()] - 1
    halves: Array = words.indices.astype(np.int64) >> 1
    pairs = (halves * 1_000_003 + np.roll(halves, -1)) << 1 & _HASHES | 1
    return _distinct(words.beside(Rows(words.starts, pairs.astype(np.int32)).where(has_next)))


def _hashes(texts: Sequence[str]) -> Array:
    hashes = np.fromiter((zlib.crc32(text.encode(errors="replace")) for text in texts), np.int64, len(texts))
    return (hashes & _HASHES).astype(np.int32)


def _distinct(terms: Rows) -> Rows:
    keys = np.sort(terms.keys())
    return Rows.from_keys(keys[run_starts(keys)], len(terms))
