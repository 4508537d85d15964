"""Opening whatever a user passes as data: a path, a frame, an array or Python lists."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from thali.data.files import PathLike
from thali.data.ids import Ids, as_list, is_one, spelling
from thali.data.tables import workbooks
from thali.data.tables.databases import is_url, open_database
from thali.data.tables.delimited import DelimitedSheet
from thali.data.tables.graph_files import graph_format, parse_graph
from thali.data.tables.headers import ACTOR, ORDER
from thali.data.tables.nested import is_nested
from thali.data.tables.parquet import open_parquet, parquet_parts
from thali.data.tables.records import from_records, with_records_opened
from thali.data.tables.roles import Role, Roles, match_roles
from thali.data.tables.sheet import FrameSheet, ListSheet, Sheet, to_series
from thali.data.tables.text import as_utf8, read_bytes, require_text_memory
from thali.data.trackers import is_tracked
from thali.errors import InputError, option, shown

if TYPE_CHECKING:
    from thali.data.reading import Like

_BINARY = re.compile(rb"[\x00-\x08]")
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_JSON_BYTES = {",": 80, ":": 60, "{": 250, "[": 150}  # as Python objects
_MARKUP = re.compile(rb"\s*<(\?xml|!doctype|html|head|meta|style|table)\b|(\s*%.*\n)*\s*@relation\s", re.IGNORECASE)
_HOLDERS = {"holder": Role(None, (*ACTOR, *ORDER, "id"))}  # fields that make an object one record
_readers: set[int] = set()  # the processes that have read data, of which a forked child inherits its parent


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def is_file(text: str) -> bool:
    return os.path.isfile(os.path.expanduser(text))  # noqa: PTH111, PTH113  # Path's raise on text that is no path


def is_sparse(data: object) -> bool:
    return hasattr(data, "tocoo")


def open_sheet(
    data: Any,
    *,
    roles: Roles | None = None,
    sep: str | None = None,
    encoding: str | None = None,
    query: str | None = None,
    merge_case: bool = False,
    placeholders: Ids | None = None,
    like: "Like | None" = None,
    name: str = "The data",
) -> Sheet:
    """`roles` tell a mapping of columns from one such as {user: {item: rating}}, and name the latter's columns."""
    refuse_forked_child()
    earlier = {} if like is None else like.reading.chosen
    if query is not None or is_url(data):
        sheet = open_database(data, query)
    elif is_path(data):
        sheet = _open_file(data, roles, sep, encoding, earlier)
    else:
        sheet = _open_object(data, roles, name)
    if merge_case and sheet.is_piece:
        raise InputError(f"{option('merge_case')} cannot be used on a cluster. Read the data first, and fit that.")
    sheet = with_records_opened(sheet, roles)
    nobodies = earlier.get("placeholders") if placeholders is None else tuple(map(spelling, as_list(placeholders)))
    options = {"merge_case": merge_case or earlier.get("merge_case"), "encoding": encoding, "placeholders": nobodies}
    sheet.choices.update({name: value for name, value in options.items() if value not in (None, False)})
    sheet.like = like
    return sheet


def refuse_forked_child() -> None:
    """Polars would wait for ever for threads that it started before the process was forked."""
    if _readers - {os.getpid()}:
        raise RuntimeError(
            "Cannot read data in a process that was forked after data had been read: Polars' threads are gone. "
            "Read before the fork, or start processes with multiprocessing.get_context('spawn')."
        )
    _readers.add(os.getpid())


def _open_object(data: Any, roles: Roles | None, name: str) -> Sheet:
    if isinstance(data, Sheet):
        return data
    if is_sparse(data) and roles is not None:
        return _from_matrix(data, roles, name, first=0)
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    if isinstance(data, pl.Series):
        data = data.to_frame()
    if isinstance(data, pl.DataFrame):
        return FrameSheet(data, name, "a frame")
    if hasattr(data, "iloc"):
        return _from_pandas(data, roles, name)
    if hasattr(data, "__arrow_c_stream__"):
        return FrameSheet(pl.DataFrame(data), name, "a frame")
    if isinstance(data, np.ndarray) and data.ndim == 2 and data.dtype.kind in "biuf":
        cells = np.ma.filled(data.astype(float), np.nan) if np.ma.is_masked(data) else np.asarray(data)
        return FrameSheet(pl.DataFrame(cells, orient="row"), name, "an array", grid=True)
    if isinstance(data, dict) and is_tracked(data) and roles is not None:
        data = [data]
    if isinstance(data, Mapping):
        return _from_mapping(data, roles, name)
    if is_one(data) or hasattr(data, "read") or is_sparse(data):
        raise InputError(f"{name} must be a path, a frame or a list of rows, but is a {type(data).__name__}.")
    return _from_rows(data, roles, name, "Python lists", is_file=False)


def _from_matrix(matrix: Any, roles: Roles, name: str, *, first: int) -> Sheet:
    """List a sparse matrix's stored cells. Its rows and columns are numbered from `first`."""
    cells = matrix.tocoo()
    if matrix.format in ("bsr", "dia"):  # whose blocks are padded with zeros
        cells = cells.copy()
        cells.eliminate_zeros()
    amount = next((role for role in ("rating", "quantity", "weight") if role in roles), "weight")
    columns = dict(zip(roles, (cells.row + first, cells.col + first), strict=False)) | {amount: cells.data}
    sheet = FrameSheet(pl.DataFrame(columns), name, "Matrix Market" if first else "a matrix")
    sheet.origin = cells
    return sheet


def _from_graph_file(text: bytes, roles: Roles | None, name: str, form: str) -> Sheet:
    if roles is None or (form != "Matrix Market" and "source" not in roles):
        raise InputError(f"{name} holds a graph ({form}), which can be read as links.")
    graph = parse_graph(text, name, form)
    if is_sparse(graph):
        return _from_matrix(graph, roles, name, first=1)
    sheet = ListSheet([], name, form)
    sheet.origin = graph
    return sheet


def _from_mapping(data: Mapping[Any, Any], roles: Roles | None, name: str) -> Sheet:
    labels = [role for role, wanted in (roles or {}).items() if wanted.required]
    if roles is None or match_roles([key for key in data if isinstance(key, str)], roles).keys() - {"names", "id"}:
        if any(map(is_one, data.values())) or len(set(map(len, data.values()))) > 1:
            raise InputError(f"{name}: a mapping must hold columns of one length.")
        return FrameSheet(pl.DataFrame({str(key): to_series(as_list(data[key])) for key in data}), name, "a frame")
    rows: list[tuple[Any, ...]] = []
    for key, value in data.items():
        if isinstance(key, tuple):
            rows.append((*key, value))
        elif isinstance(value, Mapping):
            rows += [(key, *pair) for pair in value.items()]
        else:
            rows += [(key, each) for each in as_list(value) or [None]]
    columns = {label: to_series(column) for label, column in zip(labels, zip(*rows, strict=False), strict=False)}
    return FrameSheet(pl.DataFrame(columns), name, f"a mapping from each {labels[0]}")


def _from_rows(data: Iterable[Any], roles: Roles | None, name: str, form: str, *, is_file: bool) -> Sheet:
    rows = list(data)
    if rows and hasattr(rows[0], "_asdict") and len(set(map(type, rows))) == 1:
        rows = [row._asdict() for row in rows]
    if not rows or not all(issubclass(kind, Mapping) for kind in set(map(type, rows))):
        return ListSheet(rows, name, form)
    return from_records(rows, roles, name, form, is_file=is_file)


def _from_pandas(frame: Any, roles: Roles | None, name: str) -> Sheet:
    """Convert column by column, which needs no PyArrow and copes with columns of mixed types."""
    frame = frame.to_frame() if frame.ndim == 1 else frame
    if frame.columns.nlevels > 1 and frame.columns.droplevel(-1).nunique() == 1:  # as `unstack` leaves them
        frame = frame.droplevel(list(range(frame.columns.nlevels - 1)), axis=1)
    labelled = frame.index.dtype.kind not in "iu" or any(level is not None for level in frame.index.names)
    if labelled and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index(allow_duplicates=True)
    if frame.columns.has_duplicates:
        raise InputError(f"{name} has two columns called {shown(frame.columns[frame.columns.duplicated()][0])}.")
    columns = {}
    for label, column in frame.items():
        if getattr(column.dtype, "tz", None) is not None:
            column = column.dt.tz_convert(None)
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufMm":
            unit = f"{column.dtype.kind}8[us]" if column.dtype.kind in "Mm" else column.dtype
            columns[str(label)] = pl.Series(column.to_numpy().astype(unit, copy=False))
        else:
            columns[str(label)] = column.astype(object).where(column.notna(), None).tolist()
    if roles is not None and any(
        is_nested(cells[0]) for cells in columns.values() if isinstance(cells, list) and cells
    ):
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return from_records(rows, roles, name, "a frame")
    frame = {label: to_series(cells) if isinstance(cells, list) else cells for label, cells in columns.items()}
    return FrameSheet(pl.DataFrame(frame), name, "a frame")


def _open_file(
    path: PathLike, roles: Roles | None, sep: str | None, encoding: str | None, earlier: dict[str, Any]
) -> Sheet:
    name = os.fspath(path)
    if Path(path).expanduser().is_dir():
        return open_parquet(parquet_parts(path), name)
    raw = read_bytes(path)
    if raw.startswith(b"PAR1") and (b"\x00" in raw[:200] or raw.endswith(b"PAR1")):
        return open_parquet([raw], name)
    if raw.startswith(workbooks.SIGNATURES):
        return workbooks.open_workbook(raw, name, roles or {})
    if raw.startswith(b"SQLite format 3\0"):
        raise InputError(f"{name} is an SQLite database. Give it as sqlite:///{name}, with {option('query')}.")
    text = as_utf8(raw, name, encoding, earlier.get("encoding"))
    del raw
    if len(_BINARY.findall(text[:1000])) > 3 * (b"\n" in text[:1000]) and not (sep and _BINARY.match(sep.encode())):
        remedy = f"Unpack it, or save it as CSV or Parquet. If it is UTF-16 text, pass {option('encoding', 'utf-16')}."
        raise InputError(f"{name} is not a text, Parquet or Excel file. {remedy}")
    if form := graph_format(text, name):
        return _from_graph_file(text, roles, name, form)
    if _JSON_SUFFIXES.intersection(Path(name.lower()).suffixes) or text[:100].lstrip().startswith((b'["', b'{"')):
        require_text_memory(text, name, _JSON_BYTES)
        return _open_json(text.decode(), roles, name)
    if _MARKUP.match(text):  # which shops' exports often call .xls
        raise InputError(f"{name} is HTML, XML or ARFF. Open it in a spreadsheet, and save it as CSV or .xlsx.")
    return DelimitedSheet(text, name, sep, earlier.get("sep"))


def _open_json(text: str, roles: Roles | None, name: str) -> Sheet:
    """Read JSON Lines, or one JSON list or object. Numbers stay text, as in any text file."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
    next_value = re.compile(r"\S")
    rows, position = [], 0
    try:
        while start := next_value.search(text, position):
            row, position = decoder.raw_decode(text, start.start())
            rows.append(row)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON: {error}.") from error
    if len(rows) == 1 and isinstance(rows[0], dict) and not is_tracked(rows[0]):
        lists = [value for value in rows[0].values() if isinstance(value, list) and is_nested(value)]
        if len(lists) == 1 and (len(rows[0]) == 1 or not match_roles(list(rows[0]), _HOLDERS)):
            rows = lists  # a page of records, as in {"orders": [...], "count": 2}
        elif not lists and not any(map(is_one, rows[0].values())):
            return _from_mapping(rows[0], roles, name)
    if len(rows) == 1 and isinstance(rows[0], list) and not any(map(is_one, rows[0])):
        rows = rows[0]
    return _from_rows(rows, roles, name, "JSON", is_file=True)
