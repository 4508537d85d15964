"""Parquet files, and folders of them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from thali.data.files import PathLike, open_input
from thali.data.tables.sheet import FrameSheet, Sheet
from thali.errors import InputError, Remark, counted, examples, warn
from thali.numerics.memory import require_memory

_TABLE_FORMATS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_MOST_OPEN_FILES = 100
_joined = partial(pl.concat, how="diagonal_relaxed")


def parquet_parts(path: PathLike) -> list[Path]:
    """List the files of a Parquet data set, which is a folder of them or a single one."""
    folder = Path(path).expanduser()
    if not folder.is_dir():
        return [folder]
    partitions = len(list(takewhile(lambda part: "=" in part, reversed(folder.parts))))
    for mark, form in _TABLE_FORMATS.items():
        if any(folder.rglob(mark)) or (partitions and any(folder.parents[partitions - 1].glob(mark))):
            raise InputError(
                f"{path} is a {form} table, whose folder keeps rows that were deleted. Export it to Parquet, or pass a "
                "frame, such as polars.scan_delta(folder)."
            )
    files = [
        file for file in sorted(folder.rglob("*")) if not re.search(r"(^|/)[._]", file.relative_to(folder).as_posix())
    ]
    is_part = {file: _is_parquet(file) for file in files if file.is_file()}
    if not any(is_part.values()):
        raise InputError(f"{path} is a folder with no .parquet files. Give a file, or a Parquet data set.")
    if others := [file.name for file in is_part if not is_part[file] and file.stat().st_size]:
        warn(Remark(f"{path}: left out {counted(len(others), 'file')} of other formats", examples(others)))
    return list(filter(is_part.get, is_part))


def _is_parquet(file: Path) -> bool:
    with open_input(file) as stream:
        return stream.read(4) == b"PAR1" or file.suffix.lower() in (".parquet", ".pq")


@contextmanager
def reading_parquet(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"Cannot read {name} as Parquet: {str(error).splitlines()[0]}") from error


def scan_part(part: Path | bytes) -> pl.LazyFrame:
    """Scan one Parquet file. Folders just above it such as `date=2026-01-31` are columns."""
    scan = pl.scan_parquet(part, glob=False)
    for folder in takewhile(lambda folder: "=" in folder.name, part.parents if isinstance(part, Path) else ()):
        label, text = map(unquote, folder.name.split("=", 1))
        value = int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) else text
        if label not in scan.collect_schema():
            scan = scan.with_columns(pl.lit(None if text == "__HIVE_DEFAULT_PARTITION__" else value).alias(label))
    return scan


def open_parquet(parts: list[Any], name: str) -> Sheet:
    with reading_parquet(name):
        starts = range(0, len(parts), _MOST_OPEN_FILES)  # Polars opens all the files of one query at once
        scans = [_joined(list(map(scan_part, parts[at : at + _MOST_OPEN_FILES]))) for at in starts]
        cells = sum(scan.select(pl.len()).collect().item() * (8 * len(scan.collect_schema()) + 48) for scan in scans)
        require_memory(cells, f"Reading {name}")
        return FrameSheet(_joined([scan.collect() for scan in scans]), name, "Parquet", is_file=True)
