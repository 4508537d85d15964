"""A Parquet data set that workers read in pieces."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from thali.data.files import PathLike
from thali.data.tables.parquet import parquet_parts, reading_parquet, scan_part
from thali.data.tables.sheet import FrameSheet
from thali.data.tables.sources import is_path

PIECE_ROWS = 2_000_000


def is_parquet(data: Any) -> bool:
    return is_path(data) and (Path(data).expanduser().is_dir() or Path(data).suffix.lower() in (".parquet", ".pq"))


class ParquetDataset:
    """A folder of Parquet files with the reader's options, such as `user="uid"`, for `fit(..., cluster=...)`.

    Every machine must see the folder at the same path. A plain path does as well where no option is needed.
    """

    def __init__(self, path: PathLike, **options: Any) -> None:
        self.path = path
        self.options = options

    def _pieces(self) -> list["Piece"]:
        pieces = []
        for part in parquet_parts(self.path):
            with reading_parquet(str(part)):
                rows = pl.scan_parquet(part, glob=False).select(pl.len()).collect().item()
            for first in range(0, rows, PIECE_ROWS):
                pieces.append(Piece(Path(self.path).name, part.absolute(), first, min(PIECE_ROWS, rows - first)))
        return pieces


@dataclass(frozen=True)
class Piece:
    """Some consecutive rows of one file."""

    dataset: str
    file: Path  # with its links unresolved, since the folders above it may be partitions
    first: int
    length: int

    def open(self) -> FrameSheet:
        with reading_parquet(str(self.file)):
            return _PieceSheet(scan_part(self.file).slice(self.first, self.length).collect(), self)


class _PieceSheet(FrameSheet):
    is_piece = True

    def __init__(self, frame: pl.DataFrame, piece: Piece) -> None:
        super().__init__(frame, piece.dataset, "Parquet", is_file=True)
        self._piece = piece

    def place(self, row: int) -> str:
        return f"row {self._piece.first + row + 1} of {self._piece.file.name}"
