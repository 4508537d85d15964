"""A sheet's rows below its header, with a column for each role."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import polars as pl

from thali.data.ids import Vocabulary
from thali.data.tables import headers
from thali.data.tables.grid import Grid, is_opaque
from thali.data.tables.guesses import guess_columns
from thali.data.tables.roles import Columns, Role, Roles, match_roles
from thali.data.tables.sheet import Sheet
from thali.data.tables.times import (
    TimeError,
    looks_like_dates,
    looks_like_times,
    looks_like_unix_times,
    numbered_dates,
    read_times,
    unix_dates,
)
from thali.data.tables.values import parse_number, parse_numbers
from thali.errors import InputError, NoDataError, Remark, Tally, counted, examples, option, shown, warn
from thali.numerics.arrays import Array


class Table(Grid):
    """A sheet's rows below its header, with a column for each role that was found."""

    def __init__(self, sheet: Sheet, roles: Roles, located: tuple[list[str] | None, int]) -> None:
        super().__init__(sheet, located)
        self._joined: dict[str, list[int]] = {}
        self.unkept: set[str] = set()  # roles whose columns later data must find in the same way
        self._ids: dict[str, tuple[pl.Series, Vocabulary, Array]] = {}
        self._width = len(self.labels)
        roles = self._as_before(roles)
        self.roles = {name: self._join(name, role) if role.parts else role for name, role in roles.items()}
        self.found = self._assign(self.roles)
        self._find_prefixed()
        self.guessed = self._guess()
        self.found |= self.guessed
        self._blank_repeated_headers([self.found[name] for name, role in self.roles.items() if role.required])
        self._blank_totals()
        self._find_time()

    def __contains__(self, role: str) -> bool:
        return role in self.found

    def __getitem__(self, role: str) -> pl.Series:
        column = self.columns[self.found[role]]
        if is_opaque(column):
            raise InputError(
                f"{self.name}: the {role} column must hold one id or number in each row, not {column.dtype}."
            )
        return column

    def position(self, argument: str, column: Columns) -> int:
        """Return the place of the column that an argument names."""
        return self._assign({argument: Role(column, ())})[argument]

    def spare(self) -> list[int]:
        """Return the columns that hold something and have no role, row numbers aside."""
        taken = {*self.found.values(), *chain.from_iterable(self._joined.values())}
        labelled = (at for at, label in enumerate(self.labels) if headers.plain(label) not in headers.ROW_NUMBERS)
        return [at for at in labelled if at not in taken and self.is_used(at)]

    def spare_named(self, usual: Sequence[str]) -> int | None:
        words, spare = headers.plain_row(self.labels), self.spare()
        return next((at for name in usual for at in spare if words[at] == name and self.is_plain(at)), None)

    def _as_before(self, roles: Roles) -> dict[str, Role]:
        """In later data, find the earlier columns that no single label finds: several together, or by position."""
        roles = dict(roles)
        if self.like is None:
            return roles
        for name, role in roles.items():
            if len(role.earlier) > 1 and all(headers.labelled(self.labels, one) is not None for one in role.earlier):
                roles[name] = replace(role, given=role.earlier, earlier=())
        places = {name: at for name in roles if (at := self.like.get(f"{name} at")) and max(at) < self._width}
        required = {name for name, role in roles.items() if role.required}
        is_named = self.has_header and required <= match_roles(self.labels, roles).keys()
        is_as_wide, had_header = self._width == self.like.get("width"), self.like.get("header") is not False
        if self.sheet.is_file:
            is_same_table = is_as_wide or not (had_header or self.has_header)
        else:  # bare (user, item) rows are in that order, whatever the fit's file was like
            is_same_table = is_as_wide and not had_header and not (self.like.was_file and self._width == len(required))
        if is_same_table and not is_named and required <= places.keys():
            roles |= {name: replace(roles[name], given=at) for name, at in places.items() if roles[name].given is None}
        return roles

    def _join(self, name: str, role: Role) -> Role:
        """Add a column that joins those which the caller listed for one role. They stay free for other roles."""
        positions = [self.position(name, part.given) for part in role.parts]
        if len(positions) == 1:
            return replace(role, given=positions[0], earlier=())
        parts = list(map(self.text, positions))
        self._joined[name] = positions
        self.columns.append(pl.select(pl.concat_str(parts, separator=" / ")).to_series())
        self.labels.append(" / ".join(self.labels[at] for at in positions))
        return replace(role, given=len(self.columns) - 1)

    def _find_time(self) -> None:
        """Failing a usual name, take the only spare column of datetimes; with no header, of dates or Unix times."""
        if "time" not in self.roles or "time" in self or self.roles["time"].given is not None:
            return
        if self.has_header:
            timed = [at for at, column in enumerate(self.columns) if column.dtype == pl.Datetime]
        else:
            timed = [at for at in self.spare() if looks_like_times(self.sample(at))]
        if len(timed := [at for at in timed if at not in self.found.values()]) == 1:
            self.found["time"] = timed[0]

    def _is_vacant(self, role: Role, at: int) -> bool:
        """A blank column gives way to another, unless the fit used it: a day may have only guests."""
        return role.given is None and not (self.like and role.required) and not self.is_plain(at)

    def _assign(self, roles: Roles) -> dict[str, int]:
        found = match_roles(self.labels, roles)
        while blank := {at for name, at in found.items() if self._is_vacant(roles[name], at)}:
            others = match_roles(["" if at in blank else label for at, label in enumerate(self.labels)], roles)
            if any(role.required and name not in others for name, role in roles.items()):
                break
            self.labels, found = ["" if at in blank else label for at, label in enumerate(self.labels)], others
        for name, role in roles.items():
            if role.given is not None and role.given is not False and name not in found:
                argument = name.partition(" ")[0]
                which = f"at {option(argument, role.given)}"
                which = which if type(role.given) is int else f"{shown(role.given)} (for {option(argument)})"
                raise InputError(f"{self.name} has no column {which}. It has {examples(self.labels, 12)}.")
            if name in found and role.given is None and self.labels.count(self.labels[found[name]]) > 1:
                label, remedy = shown(self.labels[found[name]]), f"Rename one, or give {option(name)} a position."
                raise InputError(f"{self.name} has two columns called {label}. {remedy}")
        if len(set(found.values())) < len(found):
            raise InputError(f"{self.name}: one column cannot serve two of {', '.join(map(option, found))}.")
        return found

    def _find_prefixed(self) -> None:
        """A required column may have other words before its usual name, as `ti_sku` and `Order Lines/Product` do."""
        for name in ("user", "item"):
            if name in self.roles and self.roles[name].required and name not in self and self.has_header:
                usual = headers.OWN_ITEM if name == "item" else headers.USER_IDS
                ranks = {at: headers.rank_of_ending(self.labels[at], usual) for at in self.spare() if self.is_plain(at)}
                best = [at for at, rank in ranks.items() if rank == min(ranks.values()) < len(usual)]
                if len(best) == 1:
                    self.take(name, best[0], f"{name}s")

    def take(self, role: str, at: int, what: str) -> None:
        """Give a role a column that does not have its usual name, with a note."""
        self.found[role] = at
        remedy = f"If not, pass {option(role, None if self.roles[role].required else False)}."
        warn(
            Remark(
                f"{self.name}: took the {what} from column {at + 1}", shown(self.labels[at]) * self.has_header, remedy
            )
        )

    def _guess(self) -> dict[str, int]:
        """Take the required columns that no name gave by position, or refuse."""
        required = [name for name, role in self.roles.items() if role.required]
        if not (missing := [name for name in required if name not in self]):
            return {}
        is_open_ended = len(required) == len(self.roles)  # a table of pairs, with any number of columns about them
        is_partly_named = any(name in self and type(self.roles[name].given) is not int for name in required)
        free = {at: self.sample(at) for at in (self._likeliest(missing) if is_partly_named else self.spare())}
        dating = [at for at in free if headers.ABOUT_TIME.fullmatch(headers.plain(self.labels[at]))]
        free = {at: cells for at, cells in free.items() if at not in dating or not looks_like_unix_times(cells)}
        guess = guess_columns(self.name, missing, free, len(free) if is_open_ended else int(not is_partly_named))
        if guess and "user" in guess and is_partly_named and "item" in self and self.describes(guess["user"], "item"):
            guess = None  # such as a track's artist, in one listener's history
        free = free if guess else {at: cells for at, cells in free.items() if not looks_like_dates(cells)}
        row = examples(self.labels if self.has_header else self.sheet.head[self._first], 12)
        if guess is None or any(self.roles.get(name, Role(False, ())).given is not None for name in guess):
            options = " and ".join(map(option, missing))
            if len(free) < len(missing):
                or_sep = f", or the separator with {option('sep')}" * self.sheet.form.endswith("text")
                raise InputError(
                    f"{self.name} has no {missing[len(free)]} column: its first row is {row}, read as "
                    f"{self.sheet.form}. Name the column with {options}{or_sep}."
                )
            raise InputError(
                f"{self.name}: cannot tell which column holds the {' or the '.join(missing)}. Its first row is {row}. "
                f"Give a name or a position with {options}."
            )
        if self.sheet.is_file or self.has_header or len(guess) > len(missing):
            taken = ", ".join(f"{name} from column {at + 1}" for name, at in guess.items())
            seen_as = "the header" if self.has_header else "data"
            remedy = "" if self.has_header else f"If it is a header, pass {option('header', True)}."
            warn(Remark(f"{self.name}: took {taken}, by position, and read the first row as {seen_as}", row, remedy))
        return guess

    def _likeliest(self, missing: list[str]) -> list[int]:
        """Narrow the spare columns by their labels: comments are never ids, and a leading `placeID` that recurs is."""
        free = [at for at in self.spare() if headers.plain(self.labels[at]) not in headers.COMMENTS] or self.spare()
        ids = [at for at in free if headers.IS_ID.search(self.labels[at])]
        is_settled = len(missing) == 1 and missing != ["rating"] and ids and ids == free[:1]
        return ids if is_settled and self.text(ids[0]).n_unique() < len(self) else free

    def describes(self, at: int, role: str) -> bool:
        """Tell whether a column has one value for each of a role's ids, which recur."""
        pairs = pl.DataFrame({"id": self.text(self.found[role]), "value": self.text(at)})
        return pairs.n_unique() == pairs["id"].n_unique() < len(pairs) / 2

    def decline(self, role: str) -> None:
        """Give up a column that only shares a role's name, in later data too."""
        del self.found[role]
        self.sheet.choices[role] = False

    def summary(self) -> dict[str, str]:
        """Note the columns among the sheet's choices, and return the facts of the reading."""
        # An unknown header may be a row of data, which must not be kept.
        is_safe = self.sheet.header is not None
        unsafe = [name for name in self.found if not self.has_header or (name in self.guessed and not is_safe)]
        labels = {name: f"column_{at + 1}" if name in unsafe else self.labels[at] for name, at in self.found.items()}
        choices = self.sheet.choices
        choices |= {name: False for name, role in self.roles.items() if role.given is False and name != "names"}
        choices |= {"width": self._width} | ({"header": self.has_header} if not is_safe else {})
        for name, at in ((name, at) for name, at in self.found.items() if name not in self.unkept):
            choices[f"{name} at"] = places = tuple(self._joined.get(name, [at]))
            if name not in unsafe:
                choices[name] = labels[name] if len(places) == 1 else tuple(self.labels[part] for part in places)
        columns = ", ".join(f"{name} = {label}" for name, label in labels.items())
        return {"format": self.sheet.form} | ({"columns": columns} if columns else {})

    def ids(self, role: str) -> tuple[Vocabulary, Array]:
        """Number a role's column, once for as long as it stays the same."""
        if role not in self._ids or self._ids[role][0] is not self[role]:
            self._ids[role] = (self[role], *self.sheet.ids(self[role], role=role.partition(" ")[0]))
        return self._ids[role][1:]

    def numbers(self, role: str, remedy: str = "Correct it or leave it blank") -> Array:
        """Return a column as float64, with NaN where it is blank."""
        numbers, bad = parse_numbers(self[role])
        if len(bad):
            more = f" ({counted(len(bad), 'row')} like it)" if len(bad) > 1 else ""
            value = shown(self[role][int(bad[0])])
            raise self.error(bad[0], f"the {role} {value} is not a plain number{more}. {remedy}")
        return numbers

    def amounts(self, role: str) -> Array:
        """Like `numbers`, for quantities, in which `1,200` is over a thousand."""
        if self[role].dtype == pl.String and self[role].str.contains(r"\d[,'\s]\d{3}|\..*[.,]").any():
            thousands = r"^\s*-?[1-9]\d{0,2}(([,'\s]\d{3})+(\.\d+)?|([.'\s]\d{3})+(,\d+)?)\s*$"
            text = self[role]
            is_european = text.str.contains(r"\..*[.,]|['\s]\d{3},")  # 1.200,5 and 1.200.000, but not 1.200
            bare = text.str.replace_all(r"[.'\s]", "").zip_with(is_european, text.str.replace_all(r"[,'\s]", ""))
            self.columns[self.found[role]] = bare.zip_with(text.str.contains(thousands), text)
        return self.numbers(role, f"Correct it, or pass {option(role, False)}")

    def times(self, day_first: bool | None, *, needed: bool = False) -> pl.Series | None:
        """Return the time column. One that cannot be read is left out, unless it was asked for or is `needed`."""
        if "time" not in self:
            return None
        column, earlier = self["time"], (self.like.reading.chosen if self.like else {})
        if "time of day" in self:
            day = self.text(self.found["time"])
            column = (day + " " + self.text(self.found["time of day"])).fill_null(day)
        try:
            day_first = earlier.get("day_first") if day_first is None and "dates" not in earlier else day_first
            times, order, is_guess = read_times(column, day_first, earlier.get("dates"))
        except TimeError as problem:
            if needed or self.roles["time"].given is not None:
                remedy = f"{option('time', False)} leaves times out"
                raise self.error(problem.row, f"the time {problem}. {remedy}") from None
            warn(Remark(f"{self.name}: left out the times, as one is unclear", f"{self.place(problem.row)}: {problem}"))
            self.decline("time")
            return None
        if times.null_count() == len(times):
            del self.found["time"]
            return None
        if order or day_first is not None:
            self.sheet.choices.update({"dates": order} if order else {"day_first": day_first})
        if is_guess:
            text = f"{self.name}: read dates with the year last, which keeps them closest together"
            warn(Remark(text, remedy=f"If the year is first, pass {option('day_first', False)}."))
        return self._as_dates(times) if times.dtype.is_numeric() and not earlier.get("plain times") else times

    def _as_dates(self, times: pl.Series) -> pl.Series:
        label = headers.plain(self.labels[self.found["time"]])
        if (dates := numbered_dates(times, "date" in label or label.endswith("edat"))) is None:
            dates = unix_dates(times)
            self.sheet.choices["plain times"] = dates is times
            return dates
        first = int(times.is_not_null().arg_max() or 0)
        warn(Remark(f"{self.name}: read the times, which are numbers, as dates", f"{times[first]} is {dates[first]}"))
        return dates

    def complete_rows(self, present: Mapping[str, Array]) -> Array:
        """Mark the rows that have every one of these roles, and count the others, but for wholly blank ones."""
        keep = np.logical_and.reduce(list(present.values()))
        if not keep.all():
            rows = self.stated(np.flatnonzero(~keep))
            lacking = " or ".join(role for role, has in present.items() if not has[rows].all())
            if not keep.any():
                cause = f"every row lacks its {lacking or next(iter(present))}"
                if lacking in self.roles and not self.like:
                    cause += f". If another column holds it, name that with {option(lacking)}"
                raise NoDataError(f"{self.name} holds no data: {cause}.", has_rows=bool(len(rows)))
            self.leave_out(rows, f"with no {lacking}", [role for role, has in present.items() if not has[rows].all()])
        return keep

    def leave_out(self, rows: Array, why: str, roles: Sequence[str]) -> None:
        """Count rows that are dropped because of what they hold for some roles."""
        options = " and ".join(option(role) for role in roles if role in self.roles)
        is_most = options and 2 * len(rows) > len(self) and not self.like  # a day may hold only returns
        remedy = f"That is most of them, so {options} may need to name another column." if is_most else ""
        if len(rows):
            warn(Tally(f"{self.name}: left out", len(rows), "row", f" {why}", self.example(rows), remedy=remedy))

    def note_outcomes(self, role: str) -> None:
        """Warn of an unused column that says which rows came to nothing, and that could serve as `role`."""
        if role in self or self.roles[role].given is not None:
            return
        for at in (spare := self.spare()):
            numbers = {parse_number(cell) for cell in self.sample(at) if cell}
            is_flag = len(spare) == 1 and numbers in ({0, 1}, {-1, 1})
            if is_flag or (headers.plain(self.labels[at]) in headers.OUTCOME and numbers & {0, -1}):
                column = self.labels[at] if self.has_header else at
                text = f"{self.name}: did not use column {at + 1}, so rows count even where it is 0 or less"
                warn(Remark(text, shown(self.labels[at]), f"To leave those out, pass {option(role, column)}."))

    def example(self, rows: Array) -> str:
        cells = [self.columns[at][int(rows[0])] for at in sorted(self.found.values())[:4]]
        return f"the first is {self.place(rows[0])}: {examples(('' if cell is None else cell for cell in cells), 4)}"
