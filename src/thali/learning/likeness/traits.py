"""The ways in which two items can be alike on paper: a shared category, shared words, or a near amount."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np

from thali.data.ids import Vocabulary
from thali.data.items import SideColumn, SideTable
from thali.numerics.arrays import Array, single, starts_of
from thali.numerics.keys import run_starts
from thali.numerics.rows import Rows

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # in Thai, Japanese and Chinese, each character counts as a word
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_MOST_CHARACTERS = 300  # of a long description
_AMOUNT = re.compile(r"\s*(\d{0,9}[.,]?\d{1,9})\s*([^\W\d]+)")  # as in "1.5 L"
_UNITS_APART = 100.0  # so far that amounts in two units are not near at all
_NEAR_IN_RANK = 0.15  # the share of the items that lies between two numbers whose nearness is 1/e
_NEAR_IN_LOG = 0.5  # and the same for the logarithms of two amounts


@dataclass(frozen=True, eq=False)
class Tokens:
    """Each item's categories or words, in rows of length 1. Two items match by the dot product of their rows."""

    label: str
    rows: Rows
    n_tokens: int
    is_category: bool
    is_text: bool = True

    def matches(self, first: Array, second: Array) -> Array:
        return single((self._matrix[first] * self._matrix[second]).sum(axis=1))

    def matches_with(self, item: int) -> Array:
        """Return every item's match with one."""
        own = self.rows.take(np.array([item]))
        return self._by_token[:, own.indices] @ own.data

    @cached_property
    def _by_token(self) -> Any:
        return self._matrix.tocsc()

    @cached_property
    def _matrix(self) -> Any:
        return self.rows.matrix(self.n_tokens, self.rows.data)


@dataclass(frozen=True, eq=False)
class Amounts:
    """Each item's place on a line, or NaN. Two items match by exp(-distance)."""

    label: str
    places: Array

    def matches(self, first: Array, second: Array) -> Array:
        return np.nan_to_num(np.exp(-np.abs(self.places[first] - self.places[second])))


Trait = Tokens | Amounts


def find_traits(items: Vocabulary, table: SideTable | None) -> list[Trait]:
    """Read every column in each way that it may be meant. Which of them matter is for the data to say."""
    columns = () if table is None else table.aligned(items).columns
    traits = [trait for column in columns for trait in _readings(column)]
    if items.names is not None and not any(holds_names(column, items) and _is_prose(column) for column in columns):
        codes = {name: code for code, name in enumerate(dict.fromkeys(items.names))}
        words = _words([name or "" for name in codes])
        traits.append(_weighted_words("name", words.take(np.array([codes[name] for name in items.names]))))
    return [trait for trait in traits if isinstance(trait, Amounts) or len(trait.rows.indices)]


def holds_names(column: SideColumn, items: Vocabulary) -> bool:
    """Tell whether a column, aligned with `items`, gives most of their names."""
    if items.names is None or column.kind != "text":
        return False
    step, texts = max(len(items) // 500, 1), (*column.texts, None)
    pairs = zip(items.names[::step], column.codes[: len(items) : step].tolist(), strict=True)
    agreed = [name == texts[code] for name, code in pairs if name and texts[code]]
    return sum(agreed) > len(agreed) / 2


def _is_prose(column: SideColumn) -> bool:
    """Tell names and descriptions, which few items share, from categories."""
    return (
        column.kind == "text"
        and int(np.count_nonzero(np.bincount(column.cells.indices))) > len(column.cells.indices) / 4
    )


def _readings(column: SideColumn) -> Iterator[Trait]:
    cells, numbers = column.cells, column.numbers
    holders = np.bincount(cells.indices, minlength=column.n_values)
    if (holders > 0).sum() < 2:
        return
    may_be_code = column.kind == "text" or (column.kind == "number" and bool((numbers % 1 == 0).all()))
    if may_be_code:
        shared = cells.where(holders[cells.indices] > 1)
        rows = unit_rows(shared, np.ones(len(shared.indices)))
        yield Tokens(column.label, rows, column.n_values, is_category=True, is_text=column.kind == "text")
    if column.kind != "text":
        ranks = (holders.cumsum() - holders / 2) / holders.sum()
        if len(numbers) > 2:
            yield Amounts(column.label, single(np.append(ranks / _NEAR_IN_RANK, np.nan)[column.codes]))
    elif _is_prose(column):
        words = _words(column.texts).take(cells.indices)
        yield _weighted_words(column.label, Rows(words.starts[cells.starts], words.indices))
    if column.kind == "text" and (places := _amounts(column.texts, holders)) is not None:
        yield Amounts(column.label, single(np.append(places, np.nan)[column.codes]))


def _amounts(texts: Sequence[str], holders: Array) -> Array | None:
    """Place sizes such as "16 OZ" on a line, if that is what most cells hold."""
    places, units = np.full(len(texts), np.nan), dict[str, int]()
    for at, found in enumerate(map(_AMOUNT.match, texts)):
        if found and (amount := float(found[1].replace(",", "."))):
            unit = units.setdefault(found[2].casefold(), len(units))
            places[at] = np.log(amount) / _NEAR_IN_LOG + unit * _UNITS_APART
    return places if holders[~np.isnan(places)].sum() > holders.sum() / 2 else None


def _words(texts: Sequence[str]) -> Rows:
    """Number the words of each text, and its pairs of adjacent words."""
    split = [[word.removesuffix("s") for word in _WORD.findall(text[:_MOST_CHARACTERS].casefold())] for text in texts]
    terms = [[*words, *pairwise(words)] for words in split]
    codes: dict[object, int] = {}
    flat = [codes.setdefault(term, len(codes)) for term in chain.from_iterable(terms)]
    return Rows(starts_of(list(map(len, terms))), np.array(flat, np.int32))


def _weighted_words(label: str, words: Rows) -> Tokens:
    """Weigh each word by its rarity. One that a single item has is dropped, as it can match nothing."""
    keys = np.sort(words.keys())
    words = Rows.from_keys(keys[run_starts(keys)], len(words))
    holders = np.bincount(words.indices)
    words = words.where((holders[words.indices] > 1) & (holders[words.indices] < len(words)))
    return Tokens(label, unit_rows(words, np.log(len(words) / holders[words.indices])), len(holders), is_category=False)


def unit_rows(rows: Rows, shares: Array) -> Rows:
    """Give each row length 1, with squared values in proportion to `shares`."""
    owners = rows.owners()
    return Rows(rows.starts, rows.indices, single(np.sqrt(shares / np.bincount(owners, shares)[owners])))
