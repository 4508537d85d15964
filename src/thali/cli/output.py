"""Results: a table on a terminal, exact CSV in a pipe, or a file, by name or by a redirection."""

import os
import stat
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import polars as pl

from thali.cli.terminal import note, printable
from thali.data.files import replacing
from thali.errors import InputError, counted, examples

# Where decimals take a comma, a spreadsheet starts a new cell at a semicolon.
_FORMULA = r"(^|;)([\t\r]|\s*[=+\-@\uFF1D\uFF0B\uFF0D\uFF20])"
_SIGNED_NUMBER = r"^[+-]\d+(\.\d+)?$"


def emit(results: pl.DataFrame | Iterable[pl.DataFrame], path: Path | None) -> None:
    """Write one frame, or stream several of the same columns."""
    frames = [results] if isinstance(results, pl.DataFrame) else results
    if path is not None:
        _write_file(frames, path)
    elif sys.stdout is None:
        raise InputError("Standard output is closed. Name a file with -o.")
    elif sys.stdout.isatty():
        for frame in frames:
            print_table(frame)
    else:
        (_write_spreadsheet_csv if _is_redirected_to_file() else _write_csv)(frames, sys.stdout.buffer)
        sys.stdout.flush()


def _is_redirected_to_file() -> bool:
    with suppress(OSError):  # a stream in memory has no descriptor
        return stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
    return False


def print_table(frame: pl.DataFrame) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for column in frame:
        table.add_column(Text(column.name), justify="right" if column.dtype.is_numeric() else "left", overflow="fold")
    for row in frame.iter_rows():
        table.add_row(*(Text(_cell(value)) for value in row))
    Console().print(table if len(frame) else Text("(no rows)"))


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4f}" if abs(value) >= 1e-3 else f"{value:.2g}"
    return "" if value is None else printable(str(value))


def _write_file(frames: Iterable[pl.DataFrame], path: Path) -> None:
    write = {".csv": _write_spreadsheet_csv, ".parquet": _write_parquet}.get(path.suffix.lower(), _write_json)
    with replacing(path) as file:
        write(frames, file)
    note(f"Wrote {path}")


def _write_csv(frames: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    for number, frame in enumerate(frames):
        vectors = [column for column in frame if column.dtype.is_nested()]
        for column in vectors:  # as JSON and pgvector write them
            frame = frame.with_columns(("[" + column.cast(pl.List(pl.String)).list.join(",") + "]").alias(column.name))
        file.write(frame.write_csv(include_header=number == 0).encode())


def _write_spreadsheet_csv(frames: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    escaped: list[str] = []

    def escape(column: pl.Series) -> pl.Series:
        if column.dtype != pl.String:
            return column
        risky = (column.str.contains(_FORMULA) & ~column.str.contains(_SIGNED_NUMBER)).fill_null(False)
        escaped.extend(column.filter(risky))
        return column.zip_with(~risky, column.str.replace_all(_FORMULA, "${1}'${2}"))

    _write_csv((pl.DataFrame([escape(column) for column in frame]) for frame in frames), file)
    if escaped:
        note(
            f"note: escaped {counted(len(escaped), 'text cell')} ({examples(dict.fromkeys(escaped))}) with an "
            "apostrophe, so that a spreadsheet runs no formula. A pipe, .jsonl and .parquet stay exact."
        )


def _write_json(frames: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    for frame in frames:
        file.write(frame.write_ndjson().encode())


def _write_parquet(frames: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    # Polars cannot append to a Parquet file, but it can stream several into one.
    with tempfile.TemporaryDirectory() as folder:
        parts = []
        try:
            for number, frame in enumerate(frames):
                frame.write_parquet(Path(folder, str(number)), compression="lz4")
                parts.append(pl.scan_parquet(Path(folder, str(number)), glob=False))
            pl.concat(parts, how="vertical_relaxed").sink_parquet(file)
        except pl.exceptions.ComputeError as error:
            raise OSError(f"Cannot write Parquet: {error}") from error
