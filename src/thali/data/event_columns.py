"""Finding the columns of an event log that their usual names do not settle."""

import re

import numpy as np
import polars as pl

from thali.data.tables import headers
from thali.data.tables.roles import Role, Roles, locate, match_roles
from thali.data.tables.sheet import Sheet
from thali.data.tables.table import Table
from thali.data.tables.times import looks_like_times
from thali.data.tables.values import MISSING_WORDS, parse_numbers
from thali.errors import InputError, Remark, examples, option, shown, warn
from thali.numerics.arrays import Array

_ABOUT_TIME = re.compile(r".*(time|date).*|.*(at|dt|ts|day|when)")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:[\d.]+)?( [AP]M)?")
_KIND = re.compile(
    r"(page|product|item)?(view|click|(addto)?cart|buy|purchase|order|transaction|like|fav|play)(s|e?d)?"
)
_NO_BASKET = (MISSING_WORDS - {""}) | {"0", "-1"}


def open_log(sheet: Sheet, roles: Roles, header: bool | None) -> Table:
    labels, first = locate(sheet, roles, header)
    found = match_roles(labels or [], roles)
    if "basket" in found and "user" not in found and roles["user"].given is None:
        raise InputError(
            f"{sheet.name} has orders, but no column of users or sessions. Name it with {option('user')}, or read the "
            "orders as baskets."
        )
    table = Table(sheet, roles, (labels, first))
    for role in ("position", "weight"):  # a job's position, or a parcel's weight in "oz", only shares the name
        is_guess = role in table and roles[role].given is None
        if is_guess and np.isnan(parse_numbers(table[role].drop_nulls().head(1000))[0]).all():
            del table.found[role]
    if roles["time"].given is None and table.has_header:
        (_refine_time if "time" in table else _find_time)(table)
    if roles["event"].given is None and "event" not in table:
        _find_kinds(table)
    return table


def _take(table: Table, role: str, at: int, what: str) -> None:
    table.found[role] = at
    text = f"{table.name}: took the {what} from column {at + 1}"
    warn(Remark(text, shown(table.labels[at]) if table.has_header else "", f"If not, pass {option(role, False)}."))


def _find_time(table: Table) -> None:
    """Take a column such as `viewed_at`, but not one that dates the user or the item, such as `signup_date`."""

    def describes(at: int, role: str) -> bool:
        pairs = pl.DataFrame({"id": table.text(table.found[role]), "time": table.text(at)})
        return pairs.n_unique() == pairs["id"].n_unique() < len(pairs) / 2

    named = [at for at in table.spare() if _ABOUT_TIME.fullmatch(headers.plain(table.labels[at]))]
    timed = [at for at in named if all(cells := table.sample(at)) and looks_like_times(cells)]
    timed = [
        at
        for at in timed
        if not (table.columns[at].dtype.is_nested() or describes(at, "user") or describes(at, "item"))
    ]
    if len(timed) == 1:
        _take(table, "time", timed[0], "times")
    elif timed:
        text = f"{table.name}: used no times, because {len(timed)} columns may hold them"
        warn(Remark(text, examples(table.labels[at] for at in timed), f"Name one with {option('time')}."))


def _refine_time(table: Table) -> None:
    """A column of bare dates gives way to one of whole timestamps, or is joined by the time of day."""
    is_time_of_day = all(map(_TIME_OF_DAY.fullmatch, table.sample(table.found["time"])))
    if is_time_of_day and (at := _spare_named(table, headers.TIME)) is not None:
        table.found["time"] = at
    dates = [cell for cell in table.sample(table.found["time"]) if cell]
    if not looks_like_times(dates) or any(":" in cell or cell.replace(".", "", 1).isdigit() for cell in dates):
        return
    if (at := _spare_named(table, headers.TIME)) is None or not all(cells := table.sample(at)):
        return
    if all(map(_TIME_OF_DAY.fullmatch, cells)):
        day, clock = table.text(table.found["time"]), table.text(at)
        table.columns[table.found["time"]] = (day + " " + clock).fill_null(day)
    elif looks_like_times(cells) and all(":" in cell or cell.isdigit() for cell in cells):
        table.found["time"] = at


def _find_kinds(table: Table) -> None:
    """Take a column of words such as view and buy, whatever it is called."""
    for at in table.spare():
        words = [headers.plain(cell) for cell in table.sample(at)]
        kinds = list(filter(_KIND.fullmatch, words))
        if all(words) and len(set(kinds)) > 1 and len(kinds) > len(words) / 2 and table.columns[at].dtype != pl.List:
            _take(table, "event", at, "kinds of event")
            return


def _spare_named(table: Table, usual: tuple[str, ...]) -> int | None:
    spare = table.spare()
    labels = [label if at in spare else "" for at, label in enumerate(table.labels)]
    return match_roles(labels, {"": Role(None, usual)}).get("")


def settle_baskets(table: Table, user: Array) -> None:
    """Take sessions for baskets where nothing else groups the rows: for guests, and in a log with no order."""
    is_ordered = "time" in table or "position" in table
    if "basket" in table and "time" in table:
        _blank_placeholders(table, user)
    at = _spare_named(table, (*headers.SESSION, *headers.DEVICE))
    if at is None or table.roles["basket"].given is not None or (user.min() >= 0 and (is_ordered or "basket" in table)):
        return
    if "basket" in table:
        orders = table.text(table.found["basket"])
        sessions = ("session " + table.text(at)).set(pl.Series(user >= 0), None)
        if (filled := orders.fill_null(sessions)).null_count() < orders.null_count():
            table.columns[table.found["basket"]] = filled
        return
    if is_ordered:
        table.columns[at] = table.columns[at].set(pl.Series(user >= 0), None)
    table.found["basket"] = at


def _blank_placeholders(table: Table, user: Array) -> None:
    """Where rows outside any order have 0 or NULL for one, each user's would make one basket.

    Such a value is shared by several users, unlike the real orders.
    """
    if not (suspects := sorted({cell for cell in table.sample(table.found["basket"]) if cell.lower() in _NO_BASKET})):
        return
    orders, order = table.ids("basket", noting=False)
    is_suspect = np.isin(order, orders.positions(suspects))
    real = pl.DataFrame({"order": order, "user": user}).filter(~is_suspect & (order >= 0))
    if len(np.unique(user[is_suspect])) > 2 and real.n_unique() <= 1.1 * real["order"].n_unique():
        column = table["basket"]
        table.columns[table.found["basket"]] = column.zip_with(pl.Series(~is_suspect), column.clear(len(column)))
        text = f"{table.name}: took a basket's id that many users share to mean that there is none"
        warn(Remark(text, examples(suspects)))
