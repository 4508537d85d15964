"""A sheet's rows below its header, with a column for each role."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from thali.data.ids import Vocabulary
from thali.data.tables import headers
from thali.data.tables.roles import Role, Roles, filled, is_number, match_roles
from thali.data.tables.sheet import Sheet
from thali.data.tables.times import TimeError, looks_like_times, parse_times
from thali.data.tables.values import as_ids, factorize, note_lookalikes, parse_number, parse_numbers
from thali.errors import InputError, NoDataError, Tally, counted, examples, shown, warn
from thali.numerics.arrays import Array

_FOOT = 5  # the last rows, where totals may stand above blank rows and footnotes


def _is_opaque(column: pl.Series) -> bool:
    return column.dtype.is_nested() or column.dtype == pl.Binary


class Table:
    """A sheet's rows below its header, with a column for each role that was found."""

    def __init__(self, sheet: Sheet, roles: Roles, located: tuple[list[str] | None, int]) -> None:
        self.sheet, self.name = sheet, sheet.name
        header, self._first = located
        self.has_header = header is not None
        self.columns = sheet.columns(self._first)
        if not self.columns or not len(self.columns[0]):
            raise NoDataError(f"{self.name} holds no data" + (": it has only a header." if header else "."))
        sheet.note_titles(sheet.head[: max(self._first - self.has_header, 0)])
        self._check_overflow(header)
        self.labels = [*(header or [])] + [f"column_{at + 1}" for at in range(len(header or []), len(self.columns))]
        blank = pl.Series([None], dtype=pl.String).new_from_index(0, len(self))
        self.columns += [blank] * (len(self.labels) - len(self.columns))
        self._joined: set[int] = set()
        self.roles = {name: self._join(name, role) if role.parts else role for name, role in roles.items()}
        self.found = self._assign(self.roles)
        self._blank_repeated_headers(header)
        self._blank_totals()
        self._find_time()

    def __len__(self) -> int:
        return len(self.columns[0])

    def __contains__(self, role: str) -> bool:
        return role in self.found

    def __getitem__(self, role: str) -> pl.Series:
        column = self.columns[self.found[role]]
        if _is_opaque(column):
            raise InputError(f"{self.name}: the {role} column must hold text or numbers, not {examples(column, 1)}")
        return column

    def is_used(self, position: int) -> bool:
        column = self.columns[position]
        return any(self._has_text(part).any() for part in (column.head(100), column))

    def _is_plain(self, position: int) -> bool:
        return self.is_used(position) and not _is_opaque(self.columns[position])

    @staticmethod
    def _has_text(column: pl.Series) -> pl.Series:
        return (column.str.strip_chars() != "").fill_null(False) if column.dtype == pl.String else column.is_not_null()

    def _check_overflow(self, header: list[str] | None) -> None:
        """Refuse cells past the header, or past the usual width: a separator inside a value has shifted the row."""
        widths = [len(row) for row in self.sheet.head[self._first :] if filled(row)]
        width = len(header) if header else max(widths, key=widths.count, default=len(self.columns))
        for column in self.columns[width:] if self.sheet.is_file else []:
            if len(rows := self._has_text(column).arg_true()):
                raise self.error(
                    rows[0],
                    f"{shown(column[rows[0]])} stands past the table's {counted(width, 'column')}. Put quotes round a "
                    "value that holds the separator, or name the separator with sep=",
                )

    def _join(self, name: str, role: Role) -> Role:
        """Add a column that joins those which the caller listed for one role. They stay free for other roles."""
        positions = [self._assign({name: part})[name] for part in role.parts]
        if len(positions) == 1:
            return replace(role, given=positions[0])
        parts = [as_ids(self.columns[at]).cast(pl.String).str.strip_chars().replace("", None) for at in positions]
        self._joined.update(positions)
        self.columns.append(pl.select(pl.concat_str(parts, separator=" / ")).to_series())
        self.labels.append(" / ".join(self.labels[at] for at in positions))
        return replace(role, given=len(self.columns) - 1)

    def _find_time(self) -> None:
        """Failing a usual name, take the only spare column of datetimes; with no header, of dates or Unix times."""
        if "time" not in self.roles or "time" in self or self.roles["time"].given is not None:
            return
        spare = [at for at in range(len(self.columns)) if at not in self.found.values()]
        fits = (lambda column: column.dtype == pl.Datetime) if self.has_header else looks_like_times
        if len(timed := [at for at in spare if fits(self.columns[at])]) == 1:
            self.found["time"] = timed[0]

    def _assign(self, roles: Roles) -> dict[str, int]:
        found = match_roles(self.labels, roles)
        while blank := {at for name, at in found.items() if roles[name].given is None and not self._is_plain(at)}:
            others = match_roles(["" if at in blank else label for at, label in enumerate(self.labels)], roles)
            if any(role.required and name not in others for name, role in roles.items()):
                break
            self.labels, found = ["" if at in blank else label for at, label in enumerate(self.labels)], others
        listing = examples(self.labels, 12)
        for name, role in roles.items():
            if role.given is not None and role.given is not False and name not in found:
                which = f"at {name}={role.given}" if type(role.given) is int else f"{shown(role.given)} (for {name}=)"
                raise InputError(f"{self.name} has no column {which}. It has {listing}.")
            if name in found and role.given is None and self.labels.count(self.labels[found[name]]) > 1:
                label = shown(self.labels[found[name]])
                raise InputError(f"{self.name} has two columns called {label}. Rename one, or give {name}= a position.")
        if len(set(found.values())) < len(found):
            raise InputError(f"{self.name}: one column cannot serve two of {', '.join(f'{name}=' for name in found)}.")
        missing = [name for name, role in roles.items() if role.required and name not in found]
        if missing:
            free = [
                at
                for at, label in enumerate(self.labels)
                if headers.plain(label) not in headers.ROW_NUMBERS
                and at not in {*found.values(), *self._joined}
                and self.is_used(at)
            ]
            if self._is_grid([at for at in free if at > 0]):
                options = ", ".join(f"{name}=" for name in missing)
                raise InputError(
                    f"{self.name} looks like a matrix, with a number for each row and column. Unpivot it to a pair "
                    f"on each row, or pass a SciPy matrix. If it has a pair on each row already, give {options}."
                )
            if len(free) < len(missing):
                name = missing[len(free)]
                raise InputError(
                    f"{self.name} has no {name} column: it has {listing}, read as {self.sheet.form}. "
                    f"Name the column with {name}=, or the separator with sep=."
                )
            found |= dict(zip(missing, free, strict=False))
            if self.sheet.is_file or self.has_header:
                self._warn_of_positions(missing, found)
        return found

    def _is_grid(self, positions: list[int]) -> bool:
        """Tell whether three or more columns hold nothing but a few small numbers, as those of a pivot table do."""
        rows = self.sheet.head[self._first :]
        cells = {row[at] for row in rows for at in positions if at < len(row) and row[at]}
        if len(positions) < 3 or len(rows) < 2 or len(cells) > 21 or not all(map(is_number, cells)):
            return False
        return not any(abs(parse_number(cell) or 0) > 100 for cell in cells)

    def _warn_of_positions(self, missing: list[str], found: dict[str, int]) -> None:
        taken = ", ".join(f"{name} from column {found[name] + 1}" for name in missing)
        row = self.labels if self.has_header else self.sheet.head[self._first]
        seen_as = "the header" if self.has_header else "data; if it is a header, pass header=True"
        warn(f"{self.name}: took {taken}, by position. The first row ({examples(row, 6)}) was read as {seen_as}.")

    def _blank_repeated_headers(self, header: list[str] | None) -> None:
        """Files that were joined end to end keep their headers."""
        required = [self.found[name] for name, role in self.roles.items() if role.required]
        if header is None or not required or any(self.columns[at].dtype != pl.String for at in required):
            return
        repeated = self.columns[required[0]] == self.labels[required[0]]
        for at in required[1:] if repeated.any() else []:
            repeated &= self.columns[at].str.strip_chars() == self.labels[at]
        if repeated.any():
            warn(f"{self.name}: skipped {counted(int(repeated.sum()), 'repeat')} of the header.")
            self._blank(repeated.fill_null(False))

    def _blank_totals(self) -> None:
        """A spreadsheet may end in a row of numbers, under a word such as Total that its column has nowhere else."""
        if not self.sheet.is_file or any(column.dtype != pl.String for column in self.columns):
            return
        tails = zip(*(column.tail(_FOOT).to_list() for column in self.columns), strict=True)
        for row, cells in enumerate(tails, max(len(self) - _FOOT, 0)):
            stated = [(at, cell) for at, cell in enumerate(cells) if cell and not cell.isspace()]
            if len(stated) > 1 and headers.plain(stated[0][1]) in headers.TOTALS:
                (at, word), *rest = stated
                if all(is_number(cell) for _, cell in rest) and (alike := self.columns[at] == word).sum() == 1:
                    warn(f"{self.name}: skipped a row of totals ({self.place(row)}: {shown(word)}).")
                    self._blank(alike.fill_null(False))

    def _blank(self, rows: pl.Series) -> None:
        self.columns = [column.zip_with(~rows, column.clear(len(column))) for column in self.columns]

    def place(self, row: int) -> str:
        return self.sheet.place(self._first + int(row))

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.name}, {self.place(row)}: {problem}.")

    def facts(self) -> dict[str, str]:
        columns = ", ".join(f"{name} = {self.labels[at]}" for name, at in self.found.items())
        return {"format": self.sheet.form} | ({"columns": columns} if columns else {})

    def ids(self, *roles: str) -> tuple[Vocabulary, Array]:
        ids, positions = factorize(*(self[role] for role in roles))
        if not self.sheet.is_piece:
            note_lookalikes(self.name, ids)
        return ids, positions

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
        return self.numbers(role, f"Correct it, or pass {role}=False")

    def times(self, day_first: bool | None, *, needed: bool = False) -> pl.Series | None:
        """Return the time column. One that cannot be read is left out, unless it was asked for or is `needed`."""
        if "time" not in self:
            return None
        try:
            times = parse_times(self["time"], day_first)
        except TimeError as problem:
            if needed or self.roles["time"].given is not None:
                raise self.error(problem.row, f"the time {problem}. time=False leaves times out") from None
            warn(f"{self.name}: times were left out, because on {self.place(problem.row)} {problem}.")
            times = None
        if times is None or times.null_count() == len(times):
            del self.found["time"]
            return None
        return times

    def stated(self, rows: Array) -> Array:
        """Return those of the rows that are not wholly blank."""
        has_text = np.zeros(len(rows), bool)
        for column in self.columns:
            if has_text.all():
                break
            has_text |= self._has_text(column.gather(rows)).to_numpy()
        return rows[has_text]

    def complete_rows(self, present: Mapping[str, Array]) -> Array:
        """Mark the rows that have every one of these roles, and count the others, but for wholly blank ones."""
        keep = np.logical_and.reduce(list(present.values()))
        if not keep.all():
            rows = self.stated(np.flatnonzero(~keep))
            lacking = " or ".join(role for role, has in present.items() if not has[rows].all())
            if not keep.any():
                raise NoDataError(f"{self.name} holds no data: every row lacks its {lacking or next(iter(present))}.")
            self.leave_out(rows, f"with no {lacking}")
        return keep

    def leave_out(self, rows: Array, why: str) -> None:
        if len(rows):
            warn(Tally(f"{self.name}: left out", len(rows), "row", f" {why}", self.example(rows)))

    def example(self, rows: Array) -> str:
        cells = [self.columns[at][int(rows[0])] for at in sorted(self.found.values())[:4]]
        return f"the first is {self.place(rows[0])}: {examples(('' if cell is None else cell for cell in cells), 4)}"
