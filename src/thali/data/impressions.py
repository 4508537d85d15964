"""Reading what was shown to whom."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from thali.data.columns import find_time, open_table
from thali.data.containers import Context
from thali.data.ids import Vocabulary, compact
from thali.data.reading import Like, Reading, following
from thali.data.tables import headers
from thali.data.tables.roles import Columns, Role, context_roles, filled, find_header, time_roles
from thali.data.tables.sources import open_sheet
from thali.data.tables.table import Table
from thali.data.tables.values import parse_numbers
from thali.data.visits import read_context, users_or_devices
from thali.errors import NoDataError, collect_notes, counted, option, shown, warn
from thali.numerics.arrays import Array

_IMPRESSION = ("impression", "impressionid", "slate", "slateid", "list", "listid", "requestid", "searchid")
_SLOT = ("slot", "position", "rank", "pos")
_CLICKED = ("clicked", "click", "isclick", "isclicked", "clicks", "label")
_OWN_CHOICES = ("context", "merge_case", "placeholders", "no user", "no item", "dates", "day_first", "plain times")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Impressions:
    """Items that were on someone's screen, in the data's order."""

    user: Array  # int32 positions, or -1
    item: Array  # int32 positions
    users: Vocabulary
    items: Vocabulary
    time: pl.Series | None = None  # with no nulls
    impression: Array | None = None  # int32: the same for the rows of one showing of a list, or -1
    slot: Array | None = None  # float64, or NaN
    clicked: Array | None = None  # bool
    context: Context = field(default_factory=dict)
    numbers: dict[str, Array] = field(default_factory=dict)  # the other columns of numbers: float64, or NaN
    reading: Reading = field(default_factory=Reading)

    def __len__(self) -> int:
        return len(self.item)

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'impression')} of {counted(len(self.items), 'item')}>"

    def _subset(self, rows: Array) -> "Impressions":
        """Keep the given rows, and only their users, items and values of context."""
        (users, user), (items, item) = compact(self.users, self.user[rows]), compact(self.items, self.item[rows])
        optional = {name: getattr(self, name) for name in ("time", "impression", "slot", "clicked")}
        return Impressions(
            user=user,
            item=item,
            users=users,
            items=items,
            **{name: column[rows] for name, column in optional.items() if column is not None},
            context={name: compact(values, at[rows]) for name, (values, at) in self.context.items()},
            numbers={name: column[rows] for name, column in self.numbers.items()},
        )


def read_impressions(data: Any, *, context: Columns = (), like: Any = None) -> Impressions:
    """Read a table of impressions. `like` is their log or model, whose context, labels and ids they share."""
    if isinstance(data, Impressions):
        return data
    if (like := Like.of(like)) is not None:
        shared = [*_OWN_CHOICES, *(role for role in ("user", "item", "time", "encoding") if like.get(role))]
        like = Like(Reading(choices=tuple(pair for pair in like.reading.choices if pair[0] in shared)), like.ids)
    roles = {
        "user": Role(None, headers.ACTOR),
        "item": Role(None, headers.EVENT_ITEM, required=True),
        **time_roles(None),
        "impression": Role(None, _IMPRESSION),
        "slot": Role(None, _SLOT),
        "clicked": Role(None, _CLICKED),
        "device": Role(None, headers.DEVICE),
    }
    roles = following(like, roles | context_roles(context))
    with collect_notes() as notes:
        try:
            sheet = open_sheet(data, roles=roles, like=like, name=option("impressions"))
            if find_header(sheet, roles) is None and max(map(filled, sheet.head), default=0) > 1:
                roles["user"] = replace(roles["user"], required=True)  # or the users would be taken for the items
            table = open_table(sheet, roles, None)
            rows = _from_table(table)
        except NoDataError as error:
            if error.has_rows:
                raise
            none, ids = np.zeros(0, np.int32), Vocabulary(())
            return Impressions(user=none, item=none, users=ids, items=ids)
    return replace(rows, reading=Reading.of(data, table.summary(), table.sheet.choices).noting(notes, data))


def _from_table(table: Table) -> Impressions:
    if "time" not in table and "user" in table:
        find_time(table)
    if "user" not in table:
        warn(f"{table.name} has no column of users, so every row is a stranger's.")
    (users, user), (items, item), time = users_or_devices(table), table.ids("item"), table.times(None, needed=True)
    keep = table.complete_rows({"item": item >= 0} | ({} if time is None else {"time": time.is_not_null().to_numpy()}))
    return Impressions(
        user=user,
        item=item,
        users=users,
        items=items,
        time=time,
        impression=table.ids("impression")[1] if "impression" in table else None,
        slot=table.numbers("slot") if "slot" in table else None,
        clicked=table.numbers("clicked") > 0 if "clicked" in table else None,
        context=read_context(table),
        numbers=_other_numbers(table),
    )._subset(np.flatnonzero(keep))


def _other_numbers(table: Table) -> dict[str, Array]:
    columns = {}
    for at in (at for at in table.spare() if table.is_plain(at) and not headers.IS_ID.search(f"_{table.labels[at]}")):
        numbers, bad = parse_numbers(table.columns[at])
        if len(bad) <= len(table) / 100 and not np.isnan(numbers).all():
            columns[table.labels[at]] = numbers
        elif len(bad) < len(table) / 2:
            warn(f"{table.name}: left out {shown(table.labels[at])}, since {counted(len(bad), 'cell')} held no number.")
    return columns
