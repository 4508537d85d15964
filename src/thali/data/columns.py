"""Choosing columns by their values, where their names do not settle it or mislead."""

import re

import numpy as np
import polars as pl

from thali.data.kinds import is_usual_kind
from thali.data.orders import has_orders
from thali.data.tables import headers
from thali.data.tables.placeholders import CODES, SUSPECTS
from thali.data.tables.roles import Roles, locate
from thali.data.tables.sheet import Sheet
from thali.data.tables.table import Table
from thali.data.tables.times import TimeError, looks_like_dates, looks_like_times, parse_times
from thali.data.tables.values import factorize, parse_numbers
from thali.errors import InputError, Remark, examples, option, shown, warn
from thali.numerics.arrays import Array
from thali.numerics.keys import pack, unpack

_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:[\d.]+)?(\s?[AP]M)?", re.IGNORECASE)
_RIVALS = {  # the names of columns that may take a role from one with a better name
    "user": [name for name in headers.ACTOR if not name.startswith("household")],
    "item": headers.OWN_ITEM,
}
_PEERS = [  # names that have an equal claim to a role
    set(headers.USER_IDS) - set(headers.DEVICE),
    set(headers.ITEM_IDS),
    {"user", "customer", "member", "buyer", "shopper"},
]
_MOST_BLANK = {"user": 0.8, "item": 0.02}  # the share of rows that may lack an id which another column has
_NOBODY = SUSPECTS - CODES
_RUNS, _RUN = 20, 500  # a long table is judged on runs of rows from all over it


def open_table(sheet: Sheet, roles: Roles, header: bool | None) -> Table:
    """Open a table of users or baskets, items and times."""
    table = Table(sheet, roles, locate(sheet, roles, header))
    if table.has_header and table.like is None and not sheet.is_piece:
        for role in _RIVALS.keys() & roles.keys() - table.guessed.keys():
            if roles[role].given is None:
                _choose_ids(table, role)
    if table.has_header and "time" in table and roles["time"].given is None and "time of day" not in table:
        _refine_time(table)
    return table


def _choose_ids(table: Table, role: str) -> None:
    """Pass over a column that is mostly blank, constant or a row's key. Refuse two good ones that disagree."""
    words, first, rivals = headers.plain_row(table.labels), table.found[role], _rivals(table, role)
    may_count = role == "item" and has_orders(table) and table.spare() and _is_small_numbers(table.sample(first))
    if not rivals and not may_count:
        return
    order = _sampled(table, table.found["basket"]) if has_orders(table) else None
    codes = {at: _sampled(table, at) for at in (first, *rivals)}
    best, cause = first, None
    for other in rivals:
        if flaw := _flaw(role, codes[best], codes[other], words[other], order):
            best, cause = other, cause or flaw
    label, others = shown(table.labels[best]), [at for at in codes if at != best]
    if may_count and order is not None and best == first and _counts_lines(codes[best], order):
        raise InputError(f"{table.name}: {label} numbers each order's lines. Name the items' with {option(role)}.")
    witnesses = [at for at in others if words[at] not in (*headers.SESSION, *headers.DEVICE)]
    if role == "user" and any(_zero_is_many(table, best, codes[best], codes[at]) for at in witnesses):
        table.sheet.choices["no user"] = ("0",)
    for other in (at for at in others if any({words[at], words[best]} <= peers for peers in _PEERS)):
        if not _flaw(role, codes[other], codes[best], words[best], order):
            _compare(table, role, f"{label} or {shown(table.labels[other])}", *_counts(codes[best], codes[other]))
    if cause:
        text = f"{table.name}: took the {role}s from {label}, because {shown(table.labels[first])} {cause}"
        warn(Remark(text, remedy=f"To use it anyway, pass {option(role, table.labels[first])}."))
        for holder in [holder for holder, at in table.found.items() if at == best]:
            table.decline(holder)
        table.found[role] = best


def _rivals(table: Table, role: str) -> list[int]:
    """Return the other columns that could serve a role, best first."""
    words, names = headers.plain_row(table.labels), _RIVALS[role]
    if role == "user" and "device" in table:
        names = [name for name in names if name not in headers.SESSION]
    free = [*table.spare(), *(table.found[other] for other in ("names", "device") if other in table)]
    found = [at for name in dict.fromkeys(names) for at in free if words[at] == name and table.is_plain(at)]
    if found or role != "item" or "names" not in table or not has_orders(table):
        return found
    # A bare "name" or "title" is a product's only in a table of orders, within which it varies.
    orders, titles = (table.sample(table.found[other]) for other in ("basket", "names"))
    varies = all(orders) and len(set(zip(orders, titles, strict=True))) > len(set(orders))
    return [table.found["names"]] if varies else []


def _compare(table: Table, role: str, both: str, ours: int, theirs: int, pairs: int) -> None:
    if pairs > 1.25 * max(ours, theirs):
        raise InputError(f"{table.name}: the {role}s may be in {both}, which disagree. Name one with {option(role)}.")
    if max(ours, theirs) > 1.1 * min(ours, theirs):  # such as products and their variants
        text = f"{table.name}: the {role}s may be in {both}, which divides them otherwise; took the first"
        warn(Remark(text, remedy=f"{option(role)} chooses."))


def _is_small_numbers(cells: list[str]) -> bool:
    return all(re.fullmatch(r"0*\d{0,4}", cell) for cell in cells)


def _counts_lines(ids: Array, order: Array) -> bool:
    """Tell whether nearly every order of n lines holds just the n lowest ids."""
    owners, lines = unpack(np.unique(pack(order, ids)[(ids >= 0) & (order >= 0)]))
    is_in_place = lines == np.arange(len(lines)) - np.searchsorted(owners, owners)
    return bool(np.count_nonzero(lines) >= 8 and is_in_place.mean() > 0.95)


def _zero_is_many(table: Table, at: int, ids: Array, other: Array) -> bool:
    """Tell whether user 0 has far more emails or names than any other user."""
    is_zero = _runs(table.columns[at]).cast(pl.String).str.contains(r"^\s*0(\.0+)?\s*$").fill_null(False).to_numpy()
    owners, _ = unpack(np.unique(pack(ids, other)[(ids >= 0) & (other >= 0) & ~is_zero]))
    return len(np.unique(other[is_zero & (other >= 0)])) >= 2 * np.bincount(owners).max(initial=1)


def _runs(column: pl.Series) -> pl.Series:
    step = len(column) // _RUNS
    return pl.concat([column.slice(run * step, _RUN) for run in range(_RUNS)]) if step > _RUN else column


def _sampled(table: Table, at: int) -> Array:
    """Number a column's ids in some of its rows, with -1 for blanks and for words that may be placeholders."""
    ids, codes = factorize(_runs(table.columns[at]))
    return np.where(np.isin(codes, [at for at, one in enumerate(ids) if one in _NOBODY]), -1, codes)


def _counts(one: Array, other: Array) -> tuple[int, int, int]:
    """Count the distinct values of two columns, and their distinct pairs, in the rows that have both."""
    both = (one >= 0) & (other >= 0)
    one, other = one[both], other[both]
    return len(np.unique(one)), len(np.unique(other)), len(np.unique(pack(one, other)))


def _flaw(role: str, ids: Array, other: Array, other_name: str, order: Array | None) -> str | None:
    """Say why a column of ids is worse than another, if it is."""
    n_rows, is_device = int(((ids >= 0) & (other >= 0)).sum()), other_name in headers.DEVICE
    lacking, spare = ((ids < 0) & (other >= 0)).mean(), ((ids >= 0) & (other < 0)).mean()
    is_visit = other_name in headers.SESSION
    if lacking > max(_MOST_BLANK[role], spare) and not (is_device or is_visit):  # which only fill in for an account
        return f"is blank in {lacking:.0%} of the rows"
    ours, theirs, pairs = _counts(ids, other)
    if len(np.unique(ids[ids >= 0])) <= 1 and len(ids) >= 20 and (theirs > 2 or (is_visit and lacking > 0.8)):
        return "holds one value" if not (is_device and lacking > 0.5) else None
    if is_visit:
        return None
    if n_rows >= 10 and ours >= 0.9 * n_rows and 1 < theirs <= 0.7 * ours:
        return "never repeats"
    if role == "item":
        if order is not None and pairs > 1.25 * max(ours, theirs) and _counts_lines(ids, order):
            return "numbers each order's lines"
        return "never repeats" if ours == n_rows >= 10 and 1 < theirs < ours and other_name in _PEERS[1] else None
    if order is not None and len(set(_counts(ids, order))) == 1 and 1 < theirs < ours == pairs and ours >= 5:
        return "is new for each order" if other_name in (*headers.USER_IDS, *headers.EMAIL) and not is_device else None
    return None


def decline_namesakes(table: Table) -> None:
    """A job's position, a place in a list of products, or a parcel's weight in "oz" only shares a role's name."""
    for role in ("position", "weight"):
        if role not in table or table.roles[role].given is not None or table.roles[role].earlier:
            continue
        is_text = np.isnan(parse_numbers(table[role].drop_nulls().head(1000))[0]).all()
        numbers, bad = parse_numbers(table[role]) if role == "position" else (np.zeros(0), ())
        if is_text or np.isnan(numbers).sum() - len(bad) > (0 if "time" in table else len(table) / 5):
            table.decline(role)


def _timed(table: Table) -> list[int]:
    """Return the spare columns of times, such as `viewed_at`, but not those that date the user or the item."""
    named = [at for at in table.spare() if headers.ABOUT_TIME.fullmatch(headers.plain(table.labels[at]))]
    timed = [at for at in named if table.is_plain(at) and all(cells := table.sample(at)) and looks_like_times(cells)]
    roles = [role for role in ("user", "item") if role in table]
    if timed and "user" in table and "basket" in table and table["user"].n_unique() == table["basket"].n_unique():
        roles.remove("user")  # each has one order, whose time is theirs too
    return [at for at in timed if not any(table.describes(at, role) for role in roles)]


def _first_times(table: Table, at: int) -> pl.Series | None:
    try:
        times = parse_times(pl.Series(table.sample(at)), None)
    except TimeError:
        return None
    return times if times.dtype == pl.Datetime else None


def find_time(table: Table) -> None:
    """Take a time with an unusual name. Of several, take the earliest: an order is placed before it is sent."""
    timed = _timed(table)
    times = {at: found for at in timed if len(timed) > 1 and (found := _first_times(table, at)) is not None}
    for at in times if len(times) == len(timed) else ():
        if all(
            (times[at] <= other).all() and (times[at] < other).any() for place, other in times.items() if place != at
        ):
            timed = [at]
    if len(timed) == 1:
        table.take("time", timed[0], "times")
    elif timed:
        text = f"{table.name}: used no times, because {len(timed)} columns may hold them"
        warn(Remark(text, examples(table.labels[at] for at in timed), f"Name one with {option('time')}."))


def _refine_time(table: Table) -> None:
    """A column of bare dates gives way to one of whole timestamps on those days, or is joined by the time of day."""
    usual = table.spare_named(headers.TIME)
    if all(map(_TIME_OF_DAY.fullmatch, filter(None, table.sample(table.found["time"])))):
        for day in _timed(table)[:1] if usual is None else [usual]:
            table.found["time"], usual = day, table.found["time"]
    dates = [cell.removesuffix(" 00:00:00") for cell in table.sample(table.found["time"]) if cell]
    is_compact = all(re.fullmatch(r"(19|20)\d{6}", cell) for cell in dates)
    if not dates or not (is_compact or looks_like_dates(dates)) or any(":" in cell for cell in dates):
        return
    clocks = [] if usual is None else list(filter(None, table.sample(usual)))
    if usual is not None and clocks and all(map(_TIME_OF_DAY.fullmatch, clocks)) and not is_compact:
        table.found["time of day"] = usual
        return
    days = (
        pl.Series(dates).str.to_date("%Y%m%d", strict=False) if is_compact else _first_times(table, table.found["time"])
    )
    for at in _timed(table):
        times = _first_times(table, at)
        if times is None or (times.dt.date() == times).all():
            continue
        is_near = days is not None and len(days) == len(times) and _days_apart(days, times) <= 1
        if is_near or (at == usual and days is None):
            table.found["time"] = at
            return


def _days_apart(days: pl.Series, times: pl.Series) -> float:
    """A date may be in another zone than its timestamp, but mostly it is the same."""
    gaps = (days.dt.epoch("d") - times.dt.epoch("d")).abs().to_numpy()
    return gaps.max() + (gaps.mean() > 0.5)


def find_kinds(table: Table) -> None:
    """Take a column of words such as view and buy, whatever it is called, unless one with a usual name varies."""
    if "event" in table and (table.like or len(set(table.sample(table.found["event"]))) > 1):
        return
    for at in table.spare():
        words = table.sample(at)
        kinds = [word for word in words if word[:1].isalpha() and is_usual_kind(word)]
        is_status = headers.STATUS.fullmatch(headers.plain(table.labels[at]))
        if all(words) and len(set(kinds)) > 1 and len(kinds) > len(words) / 2 and table.is_plain(at) and not is_status:
            table.take("event", at, "kinds of event")
            return
