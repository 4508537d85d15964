"""Business rules, from the caller's words and the item table to arrays over the items. They are data, never code."""

import datetime
import operator
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from thali.data.ids import Vocabulary, as_list, is_one, spelling
from thali.data.items import SideColumn, SideTable
from thali.errors import InputError, blaming, examples, option, shown, warn
from thali.model.settings import check_value
from thali.numerics.arrays import Array, starts_of
from thali.numerics.rows import Rows
from thali.selection._rules import Quotas

_ORDERINGS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_MOST_LAYERS = 8
_REMEMBERED = 8  # arrays worked out from columns: a shop asks with the same few rules again and again
_TRUTHS = {"true": ("true", "yes", "y", "t"), "false": ("false", "no", "n", "f")}
_DAY = 86_400
_HOLDS = {"text": "text", "number": "numbers", "date": "dates", "vector": "vectors"}


def matching(items: Vocabulary, table: SideTable | None, where: Any) -> Array | None:
    """Mark the items that meet every condition."""
    allowed = None
    for label, condition in _by_column("where", where, "{'aisle': 'tea', 'price': {'<': 20}}"):
        column = column_named(items, table, "where", label)
        try:
            holders = _meeting(column, dict(condition) if isinstance(condition, Mapping) else {"=": condition})
        except InputError as error:
            raise _refusal(table, "where", f"cannot apply to {shown(column.label)}: {error}") from None
        allowed = holders if allowed is None else allowed & holders
    return allowed


def _meeting(column: SideColumn, comparisons: dict[Any, Any]) -> Array:
    """Mark the items whose cell passes every comparison. `or_blank`, if it is given, decides for blank cells."""
    or_blank = comparisons.pop("or_blank", None)
    if or_blank is not None and not isinstance(or_blank, bool | np.bool_):
        raise InputError(f"or_blank must be True or False, but got {shown(or_blank)}")
    chosen, refused = np.ones(column.n_values, bool), np.zeros(column.n_values, bool)
    blanks_pass = bool(comparisons)
    for sign, value in comparisons.items():
        if sign == "=" and value is None:  # more often a variable that was never set than a wish for blanks
            raise InputError("None is not a value. For the blank cells, give [None]")
        if sign not in ("=", "!="):
            chosen &= _ordered(column, sign, value)
            blanks_pass = False
            continue
        values = [None] if value is None else as_list(value)
        named = _equal(column, [each for each in values if each is not None])
        names_blank = any(each is None for each in values)
        if sign == "=":
            chosen &= named
            blanks_pass &= names_blank
        else:
            refused = named
            blanks_pass &= not names_blank
    holders = column.holders(chosen) & ~column.holders(refused) if refused.any() else column.holders(chosen)
    if blanks_pass if or_blank is None else or_blank:
        holders |= column.codes == column.n_values
    return holders


def quotas(items: Vocabulary, table: SideTable | None, at_most: Any) -> Quotas | None:
    columns, limits = [], []
    for label, limit in _by_column("at_most", at_most, "{'aisle': 2}"):
        check_value("at_most", limit, int, least=0)
        columns.append(column_named(items, table, "at_most", label))
        limits.append(np.full(columns[-1].n_values, min(limit, len(items)), np.int32))
    if not columns:
        return None
    return Quotas(*_groups(*columns), np.concatenate([*limits, np.ones(1, np.int32)]))


@lru_cache(maxsize=_REMEMBERED)
def _groups(*columns: SideColumn) -> tuple[Array, Array, Array]:
    """Number the values of some columns one after another, and give each item its own, as `Quotas` holds them."""
    *firsts, spare = starts_of([column.n_values for column in columns])
    values = np.concatenate([column.cells.indices + first for column, first in zip(columns, firsts, strict=True)])
    groups = Rows.from_pairs(
        np.concatenate([column.cells.owners() for column in columns]), values, len(columns[0].cells)
    )
    most = int(groups.sizes.max(initial=0))
    layers = np.full((most if most <= _MOST_LAYERS else 0, len(groups)), spare, np.int32)
    if len(layers):
        layers[groups.places(), groups.owners()] = groups.indices
    return groups.starts, groups.indices, layers


def log_boosts(items: Vocabulary, table: SideTable | None, boost: Any, strength: float, noun: str) -> Array | None:
    """Return the logarithm of the product of each item's factors, to the power `strength`. A missing factor is 1."""
    parts = []
    for each in [] if boost is None else boost if isinstance(boost, list | tuple) else [boost]:
        if isinstance(each, Mapping):
            parts.append(_mapped_boosts(items, each, noun))
        elif isinstance(each, str):
            parts.append(_column_boosts(items, table, each))
        else:
            forms = "a column's name, a mapping from ids to factors, or a list of those"
            raise InputError(f"boost must be {forms}, but got {shown(each)}.", argument="boost")
    return sum(parts[1:], parts[0]) * np.float32(strength) if parts and np.float32(strength) else None


def _mapped_boosts(items: Vocabulary, factors: Mapping[Any, Any], noun: str) -> Array:
    for item, factor in factors.items():
        is_vast = isinstance(factor, int) and factor.bit_length() > 1023  # too large for a float
        if is_vast or not isinstance(factor, Real) or not 0 <= float(factor) < np.inf:
            problem = f"boost must give factors of 0 or more, but got {shown(factor)} for {shown(item)}."
            raise InputError(problem, argument="boost")
    with blaming("boost"):
        positions = items.lookup(list(factors), noun, "not boosted")
    boosts = np.zeros(len(items) + 1, np.float32)
    boosts[positions] = _logs(np.array(list(factors.values()), np.float64))
    return boosts[:-1]


def _column_boosts(items: Vocabulary, table: SideTable | None, boost: str) -> Array:
    column = column_named(items, table, "boost", boost)
    if column.kind != "number":
        raise _refusal(table, "boost", f"needs numbers, but {shown(column.label)} holds {_HOLDS[column.kind]}")
    if column.numbers.min(initial=0) < 0:
        raise _refusal(
            table, "boost", f"needs factors of 0 or more, but {shown(column.label)} holds {column.numbers[0]:g}"
        )
    return _column_logs(column)


@lru_cache(maxsize=_REMEMBERED)
def _column_logs(column: SideColumn) -> Array:
    return _logs(np.append(column.numbers, 1)).take(column.codes)


def _logs(factors: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(factors).astype(np.float32)


def _by_column(argument: str, rule: Any, example: str) -> list[tuple[Any, Any]]:
    if rule is not None and not isinstance(rule, Mapping):
        raise InputError(f"{argument} must be a mapping such as {example}, but got {shown(rule)}.", argument=argument)
    return list((rule or {}).items())


def column_named(items: Vocabulary, table: SideTable | None, argument: str, label: Any) -> SideColumn:
    if table is None:
        raise InputError(
            f"{option(argument)} reads the item table, and this model has none. Give it one with `with_items` "
            "(`thali update --item-features`), or fit it again with the table.",
            argument=argument,
        )
    columns = table.aligned(items).columns
    found = [column for column in columns if column.label == label]
    found = found or [column for column in columns if column.label.casefold() == str(label).strip().casefold()]
    if not found:
        raise _refusal(table, argument, f"names {shown(label)}, which is not a column")
    if found[0].kind == "vector":
        raise _refusal(table, argument, f"cannot use {shown(found[0].label)}, which holds vectors")
    return found[0]


def _refusal(table: SideTable | None, argument: str, problem: str) -> InputError:
    columns = [f"{shown(column.label)} ({_HOLDS[column.kind]})" for column in (table.columns if table else ())]
    listing = ", ".join(columns[:50]) + ", ..." * (len(columns) > 50) or "no column beside its ids"
    return InputError(f"{option(argument)} {problem}. The item table has {listing}.", argument=argument)


def _equal(column: SideColumn, values: list[Any]) -> Array:
    """Mark the column's values that are among the wanted ones. Letter case counts only where it tells values apart."""
    if not all(map(is_one, values)):
        raise InputError(f"{shown(values)} is not a value or a list of values")
    if column.kind != "text":
        is_daily = all(_is_day(column, value) for value in values)
        return np.isin(_comparable(column, is_daily), [number_for(column, value) for value in values])
    chosen, absent = np.zeros(column.n_values, bool), []
    for text in map(spelling, values):
        spellings = _TRUTHS.get(text.casefold(), [text.casefold()])
        found = [at for each in spellings for at in column.positions_of_text.get(each, [])]
        chosen[[at for at in found if column.texts[at] == text] or found] = True
        absent += [] if found else [text]
    if absent:
        warn(f"No item has {examples(absent)} as its {shown(column.label)}, which holds {examples(column.texts, 5)}")
    return chosen


def _ordered(column: SideColumn, sign: Any, value: Any) -> Array:
    if sign not in _ORDERINGS:
        raise InputError(f"{shown(sign)} is not one of <, <=, >, >=, != and or_blank")
    if column.kind == "text":
        raise InputError(f"{sign} compares numbers or dates, and it holds text")
    return _ORDERINGS[sign](_comparable(column, _is_day(column, value)), number_for(column, value))


def _is_day(column: SideColumn, value: Any) -> bool:
    return column.kind == "date" and ":" not in str(value)


def _comparable(column: SideColumn, is_daily: bool) -> Array:
    """A date with no time of day stands for the whole day."""
    return column.numbers // _DAY * _DAY if is_daily else column.numbers


def number_for(column: SideColumn, value: Any) -> float:
    """Put a value on the column's scale."""
    number = None
    with suppress(ValueError, TypeError, OverflowError):
        if column.kind == "date":
            moment = datetime.datetime.fromisoformat(str(value).strip())
            number = moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
        elif isinstance(value, str):
            from thali.data.tables.values import parse_number

            number = parse_number(value)
        else:
            number = float(value)
    if number is None or np.isnan(number):
        raise InputError(
            f"{shown(value)} is not {'a date such as 2026-01-31' if column.kind == 'date' else 'a number'}"
        )
    return number
