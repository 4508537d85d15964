"""Adding a column of pretrained vectors to an item table, for `thali embed`."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from thali.data.files import PathLike, check_writable, replacing
from thali.data.ids import as_list
from thali.data.tables.roles import Role, locate
from thali.data.tables.sources import open_sheet
from thali.data.tables.table import Table
from thali.errors import InputError, counted, examples, option, shown, warn
from thali.media.embedding import embed_pictures, embed_texts
from thali.media.pictures import SUFFIXES, open_picture
from thali.model.progress import bar, is_watched
from thali.numerics.arrays import Array

_PICTURE_NAME = rf"(?i)\.({'|'.join(suffix[1:] for suffix in sorted(SUFFIXES))})(\?\S*)?$"


def embed_table(
    data: Any,
    output: PathLike,
    *,
    column: str | Sequence[str],
    model: str | None = None,
    progress: bool | None = None,
    **reader: Any,
) -> pl.DataFrame:
    """Write the table to a Parquet file with one more column, `<column>_vector`, of float32 vectors, and return it.

    `column` holds texts, or the names of picture files, which are found from the table's folder. Several columns of
    text are joined. A row with nothing to embed gets no vector. `reader` has `sep`, `encoding` or `query`.
    """
    check_writable(output)
    if Path(output).suffix.lower() != ".parquet":
        raise InputError(f"Cannot write vectors to {output}: its name must end in .parquet.")
    if not (wanted := as_list(column)):
        raise InputError(f"{option('column')} must name the column to embed.", argument="column")
    sheet = open_sheet(data, **reader)
    table = Table(sheet, {}, locate(sheet, {"column": Role(wanted[0], (), required=True)}, None))
    positions = [table.position("column", each) for each in wanted]
    label = "_".join(table.labels[at] for at in positions)
    cells = _cells(table, positions)
    distinct = cells.drop_nulls().unique(maintain_order=True)
    if distinct.is_empty():
        raise InputError(f"{table.name}: {shown(label)} is blank in every row.", argument="column")

    with bar("Embedding", len(distinct), visible=is_watched() if progress is None else progress) as advance:
        if len(positions) == 1 and distinct.str.contains(_PICTURE_NAME).sum() > len(distinct) / 2:
            folder = Path(data).expanduser().parent if isinstance(data, str | Path) else Path()
            distinct, vectors = _picture_vectors(distinct, folder, model, advance)
        else:
            vectors = embed_texts(distinct.to_list(), model, advance)
    rows = cells.replace_strict(distinct, np.arange(len(distinct)), default=None, return_dtype=pl.UInt32)
    if blank := rows.null_count():
        warn(f"{table.name}: {counted(blank, 'row')} with nothing to embed got no vector.")
    result = _frame(table).with_columns(pl.Series(f"{label}_vector", vectors).gather(rows))
    with replacing(output) as file:
        result.write_parquet(file)
    return result


def _cells(table: Table, positions: list[int]) -> pl.Series:
    """Return each row's text: its cells in these columns, with lists of tags spelled out."""
    texts = {}
    for at in positions:
        column = table.columns[at]
        is_tags = column.dtype == pl.List(pl.String)
        texts[str(at)] = column.list.join(", ").replace("", None) if is_tags else table.text(at)
    joined = pl.concat_str(pl.all(), separator=". ", ignore_nulls=True)
    return pl.DataFrame(texts).select(joined).to_series().replace("", None)


def _picture_vectors(
    names: pl.Series, folder: Path, model: str | None, advance: Callable[[int], None]
) -> tuple[pl.Series, Array]:
    """Return the names of the pictures that can be read, and their vectors."""
    if len(addresses := names.filter(names.str.contains("://"))):
        raise InputError(
            f"The pictures are addresses, such as {shown(addresses[0])}, and thali fetches none. Download them, and "
            "give their files' names.",
            argument="column",
        )
    is_readable = []

    def pictures() -> Iterator[Any]:
        for name in names:
            picture = open_picture(folder / name)
            is_readable.append(picture is not None)
            advance(1)
            if picture is not None:
                yield picture

    vectors = embed_pictures(pictures(), model)
    broken = names.filter(~pl.Series(is_readable))
    if len(broken) == len(names):
        raise InputError(f"None of the pictures ({examples(broken)}) can be read from the folder {folder}.")
    if len(broken):
        warn(f"Skipped {counted(len(broken), 'missing or unreadable picture')}: {examples(broken)}.")
    return names.filter(pl.Series(is_readable)), vectors


def _frame(table: Table) -> pl.DataFrame:
    """Return every column as it was read. Parquet needs distinct names, so a repeated one gets its column's number."""
    columns: dict[str, pl.Series] = {}
    for at, (label, column) in enumerate(zip(table.labels, table.columns, strict=True)):
        columns[f"{label}_{at + 1}" if label in columns else label] = column
    return pl.DataFrame(columns)
