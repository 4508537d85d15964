"""Dates and times as people spell them."""

import re
from collections.abc import Sequence
from itertools import product

import polars as pl

from thali.data.tables.values import MISSING_WORDS, as_ids, distinct, parse_number, parse_numbers
from thali.errors import option, shown

_UNAMBIGUOUS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%d %B %Y", "%d-%B-%Y", "%d-%B-%y"),
    *("%B %d, %Y", "%B %d %Y", "%A, %B %d, %Y", "%a, %d %B %Y"),
)
_DAY_FIRST = ("%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y", "%d-%m-%y")
_MONTH_FIRST = ("%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y", "%m-%d-%y")
_YEAR_FIRST = ("%y/%m/%d", "%y-%m-%d")
_SPREADSHEET_1970 = 25_569  # the number that spreadsheets give to 1 January 1970
_UNIX_TIMES = (10**8, 10**14)  # 1973 on, in seconds or milliseconds
_CLOCKS = ("", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S%.f%#z", " %H:%M%#z")


class TimeError(ValueError):
    """A cell of a time column cannot be read, or can be read in two ways."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


def looks_like_times(cells: Sequence[str]) -> bool:
    """Tell whether some cells of a column that has no name are all dates, or all Unix times."""
    stated = [cell for cell in cells if cell]
    return bool(stated) and (
        all(re.search(r"\d[-/. ]\w+[-/. ,]+\d", cell) for cell in stated)
        or all(_UNIX_TIMES[0] <= (parse_number(cell) or 0) <= _UNIX_TIMES[1] for cell in stated)
        or looks_like_unix_times(stated)
    )


def looks_like_unix_times(cells: Sequence[str]) -> bool:
    """A narrower test, which ids seldom pass: all lie between 1995 and 2036, in seconds or a finer unit."""
    numbers = [parse_number(cell) or 0 for cell in cells if cell]
    return bool(numbers) and any(all(8e8 < number / unit < 2.1e9 for number in numbers) for unit in (1, 1e3, 1e6, 1e9))


def parse_times(column: pl.Series, day_first: bool | None) -> pl.Series:
    """Return numbers as numbers and dates as UTC or naive datetimes, with nulls where they are missing."""
    if column.dtype.is_float():
        return column.fill_nan(None)
    if column.dtype.is_numeric() or column.dtype.is_temporal():
        return column
    column = as_ids(column)
    if (whole := column.cast(pl.Int64, strict=False)).null_count() == column.null_count():
        return whole
    if not len(parse_numbers(column.head(1000))[1]):
        numbers, bad = parse_numbers(column)
        if not len(bad):
            return pl.Series(numbers, nan_to_null=True)
    values, codes = distinct(column)
    texts = values.str.strip_chars().str.replace(r"(\d),?(?:T|\s+)(\d+:)", "$1 $2").str.replace(r" ?(UTC|GMT)$", "Z")
    texts = texts.set(texts.str.to_lowercase().is_in(MISSING_WORDS), None)
    orders = {True: [_DAY_FIRST], False: [_MONTH_FIRST], None: [_DAY_FIRST, _MONTH_FIRST]}[day_first]
    certain = _parse(texts, _UNAMBIGUOUS)
    if certain.null_count() == texts.null_count():
        return certain.gather(codes)
    readings = [_parse(texts, _UNAMBIGUOUS + order) for order in orders]
    fewest = min(reading.null_count() for reading in readings)
    times, *others = [reading for reading in readings if reading.null_count() == fewest]
    # Most dates such as 25-12-30 can also be read year first. Days mistaken for years scatter a log over decades.
    early = times if day_first else _parse(texts, _UNAMBIGUOUS + _YEAR_FIRST)
    if early.null_count() < fewest or (early.null_count() == fewest and _years(early) < _years(times)):
        if early.null_count() < fewest or _years(times) > max(3 * _years(early), 10):
            times, others = early, []
        elif day_first is None:
            others.append(early)
    problems = [(times.is_null() & texts.is_not_null(), "is not a date or a number")]
    doubt = f"may have the day or the month first; say which with {option('day_first')}, or start with the full year"
    problems += [(times != other, doubt) for other in others]
    for wrong, problem in problems:
        if wrong.any():
            row = int(wrong.gather(codes).arg_true()[0])
            raise TimeError(row, f"{shown(column[row])} {problem}")
    return times.gather(codes)


def numbered_dates(times: pl.Series, is_called_date: bool) -> pl.Series | None:
    """Read numbers such as 20260131 as dates and, under a header that says so, a spreadsheet's count of days."""
    if times.dtype.is_integer() and times.cast(pl.Float64).is_between(1950_01_01, 2100_01_01).all():
        dates = times.cast(pl.String).str.to_datetime("%Y%m%d", time_unit="us", strict=False)
        return dates if dates.null_count() == times.null_count() else None
    if is_called_date and times.dtype.is_numeric() and times.cast(pl.Float64).is_between(30_000, 60_000).all():
        seconds = ((times.cast(pl.Float64) - _SPREADSHEET_1970) * 86_400).round().cast(pl.Int64)
        return (seconds * 1_000_000).cast(pl.Datetime("us"))
    return None


def _years(times: pl.Series) -> float:
    days = times.dt.epoch("d").drop_nulls().to_numpy()
    return (days.max() - days.min()) / 365 if len(days) else 0


def _parse(texts: pl.Series, dates: tuple[str, ...]) -> pl.Series:
    """Apply, again and again, the format of the first cell that is still unread, until one fits none."""
    times = pl.Series([None], dtype=pl.Datetime("us")).new_from_index(0, len(texts))
    while len(unread := texts.filter(times.is_null() & texts.is_not_null())):
        plausible = [date for date in dates if set(date).intersection("-/.,") <= set(unread[0])]
        for date, clock in product(plausible, _CLOCKS[1:] if ":" in unread[0] else _CLOCKS[:1]):
            if _apply(unread[:1], date + clock)[0] is not None:
                times = times.fill_null(_apply(texts, date + clock))
                break
        else:
            break
    return times


def _apply(texts: pl.Series, pattern: str) -> pl.Series:
    times = texts.str.to_datetime(pattern, time_unit="us", strict=False).dt.replace_time_zone(None)
    return times.set((times.dt.year() < 1000).fill_null(False), None)  # %Y also takes two digits
