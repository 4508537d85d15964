"""Taking columns by position, which is done only where the table has the shape of the thing guessed."""

import re
from collections.abc import Mapping, Sequence

from thali.data.tables.roles import is_number
from thali.data.tables.times import looks_like_times, looks_like_unix_times
from thali.data.tables.values import parse_number
from thali.errors import InputError, option

Cells = Sequence[str]  # a column's first cells, with "" for a blank

_DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}([ T].*)?|.*\d{4},? .*\d:\d\d.*")
_MEASURE = re.compile(r"-?(\d+[.,]\d{1,2}|\d{1,2}[.,]\d+)")  # such as a price, and unlike arXiv's 1501.00123
_MOST_LEVELS = 21  # of a rating scale


def guess_columns(source: str, missing: list[str], free: Mapping[int, Cells], most_spare: int) -> dict[str, int] | None:
    """Give the missing roles the first free columns, or return None if those do not fit or others would as well."""
    undated = {at: cells for at, cells in free.items() if not all(map(_DATE.fullmatch, filter(None, cells)))}
    free = free if "basket" in missing and len(undated) < len(missing) else undated  # a time is no user, item or node
    taken = dict(zip(missing, free, strict=False))
    spare = [at for at in list(free)[len(missing) :] if not looks_like_times(free[at])]
    if _is_grid([free[at] for at in (*taken.values(), *spare) if at > 0], free.get(0)):
        raise InputError(
            f"{source} looks like a matrix, with a number for each row and column. Unpivot it to a pair on each row, "
            f"or pass a SciPy matrix. If it has a pair on each row already, give {', '.join(map(option, missing))}."
        )
    if len(missing) == 2 and spare and _has_relations_second(*(free[at] for at in list(free)[:3])):
        first, second, third = (set(free[at]) for at in list(free)[:3])
        if missing == ["source", "target"] and len(spare) == 1 and first & third and not first & second:
            return dict(zip(("source", "relation", "target"), free, strict=False))
        is_remark = first & second and not first & third  # the third column only describes each link
        if not is_remark and (missing == ["source", "target"] or 2 * len(second) < len(third)):
            return None
    alternatives = [at for at in spare if any(_fits(role, free[at]) for role in missing)]
    fit = len(taken) == len(missing) and all(_fits(role, free[at]) for role, at in taken.items())
    if missing == ["user", "item"] and alternatives and any(looks_like_unix_times(free[at]) for at in taken.values()):
        return None
    columns = {role: free[at] for role, at in taken.items()}
    is_clear = fit and (len(alternatives) <= most_spare or _is_unmistakable(columns, [free[at] for at in spare]))
    return taken if is_clear else None


def _is_unmistakable(taken: Mapping[str, Cells], spare: list[Cells]) -> bool:
    """Whatever follows them, two columns of the same nodes are links, and two of ids before the only scale, ratings."""
    if list(taken) == ["source", "target"]:
        sources, targets = map(set, taken.values())
        shared, elsewhere = len(sources & targets), max(len(sources.intersection(cells)) for cells in spare)
        return 2 * shared > max(len(sources), len(targets), 10, 2 * elsewhere)
    if list(taken) != ["user", "item", "rating"]:
        return False
    users, items, levels = (len(set(cells)) for cells in taken.values())
    has_other_scale = any(len(set(cells)) <= _MOST_LEVELS and _fits("rating", cells) for cells in spare)
    return 1 < levels <= _MOST_LEVELS < max(users, items) and min(users, items) > 3 and not has_other_scale


def _fits(role: str, cells: Cells) -> bool:
    """A rating is a number, and an id is anything but a measure."""
    stated = [cell for cell in cells if cell]
    if role == "rating":
        return sum(map(is_number, stated)) >= len(stated) / 2
    fractions = [cell for cell in stated if (parse_number(cell) or 0) % 1 > 0]
    return not (fractions and all(map(is_number, stated)) and all(map(_MEASURE.fullmatch, fractions)))


def _is_grid(columns: list[Cells], first: Cells | None) -> bool:
    """Tell whether the columns after the first, three or more, hold numbers on one scale, as a pivot table's do."""
    numbers = [[parse_number(cell) for cell in cells if cell] for cells in columns]
    if len(columns) < 3 or len(columns[0]) < 2 or any(None in column for column in numbers):
        return False
    stated = [{abs(number) for number in column if number is not None and number == number} for column in numbers]
    levels, tops = set[float]().union(*stated), sorted(max(column, default=0) for column in stated)
    if len(levels) <= _MOST_LEVELS and tops[-1] <= 100:
        return True
    one_row_each = first is None or len(set(first)) == len(first) or not _fits("item", columns[0])
    return one_row_each and tops[-1] <= 3 * tops[len(tops) // 4]


def _has_relations_second(first: Cells, second: Cells, third: Cells) -> bool:
    """In (subject, predicate, object) rows, the third column is more varied than the second, and is no weight."""
    if len(set(second)) >= len(set(third)) or looks_like_times(third) or third[0].startswith("{"):
        return False
    recurs = len(set(third) & set(first)) >= len(set(third)) / 2
    return not any(map(is_number, third)) or (recurs and 3 * len(set(second)) < len(set(third)))
