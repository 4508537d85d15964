"""Dates and times as people spell them."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from thali.data.tables.values import MISSING_WORDS, as_ids, distinct, parse_number, parse_numbers
from thali.errors import option, shown

_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_SPREADSHEET_1970 = 25_569  # the number that spreadsheets give to 1 January 1970
_UNIX_UNITS = (1, 10**3, 10**6, 10**9)
_ZONES = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2}
_CLOCK = re.compile(
    r"(?:T|(?<= )at |(?<!\d))\d\d?:\d\d(?P<seconds>:\d\d(\.\d+)?)?(?P<millis>,\d{3}\b)?(?P<noon>\s?(?i:[ap]m))?"
    r"(?P<zone> ?(?:Z|UTC|GMT|" + "|".join(_ZONES) + r"|(?=[-+])))?(?P<offset>[-+]\d\d(:?\d\d)?)?"
)
_REMARK = r"(:\d\d[.\d]* ?[A-Z]*[-+]\d\d:?\d\d)(\[| [(A-Z+-]).*"  # a zone's name, after an offset that says it all
_WEEKDAY = re.compile(r"(?i)\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_PART = re.compile(r"(\d+|(?<![\dA-Za-z%])[A-Za-z]+|[A-Za-z]{3,})")  # the th of 4th is none


class TimeError(ValueError):
    """A cell of a time column cannot be read, or can be read in two ways."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


class Times(NamedTuple):
    values: pl.Series
    order: str | None = None  # "dmy", "mdy" or "ymd", if any date could be read in several orders
    is_guess: bool = False  # whether the year could as well stand at the other end


def unix_second(time: float) -> int | None:
    """Return how many of its units make a second, if a number looks like a Unix time: from 1973 to 2128."""
    return next((unit for unit in _UNIX_UNITS if 1e8 <= time / unit < 5e9), None)


def looks_like_times(cells: Sequence[str]) -> bool:
    """Tell whether some cells of a column that has no name are all dates, or all Unix times."""
    return looks_like_dates(cells) or (any(cells) and all(unix_second(parse_number(c) or 0) for c in cells if c))


def looks_like_dates(cells: Sequence[str]) -> bool:
    stated = [cell for cell in cells if cell]
    return bool(stated) and all(re.search(r"\d[-/. ]\w+[-/. ,]+\d|\d, \d{4}|\d:\d\d.* \d{4}$", cell) for cell in stated)


def looks_like_unix_times(cells: Sequence[str]) -> bool:
    """A narrower test, which ids seldom pass: all lie between 1995 and 2036, in seconds or a finer unit."""
    numbers = [parse_number(cell) or 0 for cell in cells if cell]
    return bool(numbers) and any(all(8e8 < number / unit < 2.1e9 for number in numbers) for unit in _UNIX_UNITS)


def as_moment(value: object) -> datetime | None:
    """Return a date, ISO text or a Unix time as a naive UTC datetime, and None for anything else."""
    if isinstance(value, str) and value[4:5] == value[7:8] == "-":
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            return None
    elif isinstance(value, str) and value.isascii() and value.replace(".", "", 1).isdigit() and len(value) < 30:
        value = int(value) if value.isdigit() else float(value)
    if isinstance(value, datetime):
        is_convertible = value.tzinfo is not None and 1 < value.year < 9999
        return _EPOCH + (value - _UTC_EPOCH) if is_convertible else value.replace(tzinfo=None)
    if isinstance(value, date):
        return datetime(value.year, value.month, value.day)
    if isinstance(value, int | float) and 0 < value < 2**63 and (unit := unix_second(value)):
        microseconds = value * 10**6 // unit if isinstance(value, int) else round(value * (1e6 / unit))
        return _EPOCH + timedelta(microseconds=microseconds)
    return None


def parse_times(column: pl.Series, day_first: bool | None) -> pl.Series:
    """Return dates and Unix times as UTC or naive datetimes, and other numbers as they are, with nulls for blanks."""
    return unix_dates(read_times(column, day_first).values)


def read_times(column: pl.Series, day_first: bool | None, order: str | None = None) -> Times:
    """Return numbers as numbers, and dates as datetimes. `order` is that which earlier dates were found to have."""
    if column.dtype.is_temporal():
        return Times(column)
    if column.dtype.is_float():
        return Times(column.fill_nan(None))
    column = as_ids(column)
    if (whole := column.cast(pl.Int64, strict=False)).null_count() == column.null_count():
        return Times(whole)
    if not len(parse_numbers(column.head(1000))[1]):
        numbers, bad = parse_numbers(column)
        if not len(bad):
            return Times(pl.Series(numbers, nan_to_null=True))
    values, codes = distinct(column)
    texts = values.str.strip_chars()
    texts = texts.set(texts.str.to_lowercase().is_in(MISSING_WORDS), None)
    orders = {True: ["dmy"], False: ["mdy", "ymd"], None: [order] if order else ["dmy", "mdy", "ymd"]}[day_first]
    times, *others = _readings(texts, orders)
    doubt = f"may have the day, month or year first; say if the day is with {option('day_first')}"
    problems = [(times.values.is_null() & texts.is_not_null(), "is not a date or a number")]
    if order and day_first is None:
        problems[0] = (problems[0][0], f"is not a date like the earlier ones, whose order was {'/'.join(order)}")
    for wrong, problem in problems + [(times.values != other.values, doubt) for other in others]:
        if wrong.any():
            row = int(wrong.gather(codes).arg_true()[0])
            raise TimeError(row, f"{shown(column[row])} {problem}")
    return times._replace(values=times.values.gather(codes))


def _readings(texts: pl.Series, orders: list[str]) -> list[Times]:
    """Return the best ways to read some dates. There are several where nothing tells the order of their parts."""
    if (certain := _parse(texts, None)).null_count() == texts.null_count():
        return [Times(certain)]
    unread = texts.set(certain.is_not_null(), None)
    readings = [Times(certain.fill_null(_parse(unread, order)), order) for order in orders]
    fewest = min(reading.values.null_count() for reading in readings)
    readings = [reading for reading in readings if reading.values.null_count() == fewest]
    if len(readings) == 1 or readings[-1].order != "ymd":
        return readings
    # Most dates such as 25-12-30 have a year at either end. Days mistaken for years scatter a log over decades.
    *late, early = readings
    late_span, early_span = min(_years(reading.values) for reading in late), _years(early.values)
    if late_span > max(3 * early_span, 10) or (early_span < late_span and "dmy" not in orders):
        return [early]
    if early_span > max(3 * late_span, 10) or texts.str.contains("/", literal=True).any():
        return late if early_span >= late_span else readings
    return [reading._replace(is_guess=True) for reading in late] if early_span > late_span else readings


def _years(times: pl.Series) -> float:
    days = times.dt.epoch("d").drop_nulls().to_numpy()
    return (days.max() - days.min()) / 365 if len(days) else 0


def _parse(texts: pl.Series, order: str | None) -> pl.Series:
    """Apply, again and again, the format of the first cell that is still unread, until one does not fit its own."""
    times = pl.Series([None], dtype=pl.Datetime("us")).new_from_index(0, len(texts))
    while len(unread := texts.filter(times.is_null() & texts.is_not_null())):
        if re.search(_REMARK, unread[0]):
            texts = texts.str.replace(_REMARK, "$1")
            continue
        if pattern := _format(unread[0], order):
            found = texts.str.to_datetime(pattern, time_unit="us", strict=False).dt.replace_time_zone(None)
            found -= timedelta(hours=next((hours for zone, hours in _ZONES.items() if f" {zone} " in f"{pattern} "), 0))
            found = found.set((found.dt.year() < 1000).fill_null(False), None)  # %Y also takes two digits
        elif unix_second(parse_number(unread[0]) or 0):
            found = _from_unix(texts.cast(pl.Float64, strict=False))
        else:
            break
        if (found := times.fill_null(found)).null_count() == times.null_count():
            break
        times = found
    return times


def _format(cell: str, order: str | None) -> str | None:
    """Return the strptime format of a cell, or None if that depends on the order of its parts and none is given."""
    if re.fullmatch(r"\d{8}T\d{6}Z?", cell):
        return "%Y%m%dT%H%M%S" + cell[15:]
    pieces = _PART.split(_WEEKDAY.sub("%A", _CLOCK.sub("\0", cell, 1), 1))
    if len(parts := pieces[1::2]) != 3 or "%" in cell or not parts[2].isdigit():
        return None
    (first, second, third), is_dotted = parts, pieces[2] == "."
    if first.isalpha():
        order = "mdy"
    elif len(first) == 4:
        order = "ymd"
    elif second.isalpha() or (is_dotted and len(third) == 4 and int(second) <= 12):
        order = "dmy"
    elif order == "mdy" and is_dotted and len(third) < 4:
        return None
    if order is None or (order == "ymd" and len(third) > 2):
        return None
    units = zip(parts, order, strict=True)
    pieces[1::2] = ["%B" if part.isalpha() else "%Y" if len(part) == 4 else f"%{unit}" for part, unit in units]
    return "".join(pieces).replace("\0", _clock_format(clock) if (clock := _CLOCK.search(cell)) else "")


def _clock_format(clock: re.Match[str]) -> str:
    seconds, millis, noon, zone, offset = (clock[name] or "" for name in _CLOCK.groupindex)
    start = re.split(r"\d", clock[0])[0] + ("%I:%M" if noon else "%H:%M")
    start += (":%S,%3f" if millis else ":%S%.f") * bool(seconds)
    return start + noon[:-2] + "%p" * bool(noon) + zone + "%#z" * bool(offset)


def unix_dates(times: pl.Series) -> pl.Series:
    """Turn numbers into dates if nearly all are Unix times, in any mix of units, or all are like 20260131140500."""
    if not times.dtype.is_numeric() or not times.count():
        return times
    if (dates := _compact_dates(times)) is not None:
        return dates
    if not unix_second(float(times.gather_every(len(times) // 1000 + 1).quantile(0.5) or 0)):
        return times
    dates = _from_unix(times)
    is_blank = (times <= 0).sum()  # as programs write a missing time
    return dates if dates.null_count() - times.null_count() - is_blank <= len(times) / 1000 else times


def _from_unix(times: pl.Series) -> pl.Series:
    numbers = times.fill_null(0).to_numpy()
    microseconds, is_time = np.zeros(len(numbers), np.int64), np.zeros(len(numbers), bool)
    least, most = numbers.min(), numbers.max()
    for unit in (unit for unit in _UNIX_UNITS if least < 5e9 * unit and most >= 1e8 * unit):
        fits = (numbers >= 10**8 * unit) & (numbers < 5 * 10**9 * unit)
        if numbers.dtype.kind == "f":
            scaled = np.rint(numbers.astype(np.float64) * (1e6 / unit))
        else:
            scaled = numbers // 1000 if unit > 10**6 else numbers * (10**6 // unit)
        with np.errstate(invalid="ignore"):
            np.copyto(microseconds, scaled, "unsafe", fits)
        is_time |= fits
    dates = pl.Series(times.name, microseconds).cast(pl.Datetime("us"))
    return dates if is_time.all() else dates.set(pl.Series(~is_time), None)


def _compact_dates(times: pl.Series, widths: tuple[int, ...] = (12, 14)) -> pl.Series | None:
    least, most = str(times.min()), str(times.max())
    if not (times.dtype.is_integer() and len(least) == len(most) in widths and "1950" <= least <= most < "2100"):
        return None
    dates = times.cast(pl.String).str.to_datetime("%Y%m%d%H%M%S"[: len(least) - 2], time_unit="us", strict=False)
    return dates if dates.null_count() == times.null_count() else None


def numbered_dates(times: pl.Series, is_called_date: bool) -> pl.Series | None:
    """Read numbers such as 20260131 as dates and, under a header that says so, a spreadsheet's count of days."""
    if is_called_date and times.dtype.is_numeric() and times.cast(pl.Float64).is_between(30_000, 60_000).all():
        seconds = ((times.cast(pl.Float64) - _SPREADSHEET_1970) * 86_400).round().cast(pl.Int64)
        return (seconds * 1_000_000).cast(pl.Datetime("us"))
    return _compact_dates(times, (8,)) if times.dtype.is_integer() else None
