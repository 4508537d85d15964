"""The three kinds of collection. Each numbers its members in a Vocabulary, embeds them and describes them."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from thali.data.files import open_input
from thali.data.ids import Id, Vocabulary
from thali.data.tables.text import read_text
from thali.errors import InputError, counted, examples, warn
from thali.media.embedding import embed_pictures, embed_texts
from thali.media.pictures import open_picture
from thali.model.progress import bar
from thali.numerics.arrays import Array
from thali.selection.vectors import as_vectors

_MOST_NAMED = 100


class Pictures:
    """The readable pictures among some files. Users name one by its path from the folder, or its file name."""

    noun = "picture"

    def __init__(self, folder: Path, files: Sequence[Path], visible: bool) -> None:
        self._folder, self._visible = folder, visible
        readable = {file: picture is not None for file, picture in self._opened(files, "Reading pictures")}
        self.files = [file for file in files if readable[file]]
        if broken := [self._label(file) for file in files if not readable[file]]:
            if not self.files:
                raise InputError(f"No picture in {folder} can be read ({examples(broken)}).")
            warn(f"Skipped {counted(len(broken), 'unreadable picture')}: {examples(broken, _MOST_NAMED)}.")
        labels = tuple(map(self._label, self.files))
        self.members = Vocabulary(labels, tuple(label.rpartition("/")[2] for label in labels))

    def vectors(self, model: str | None) -> Array:
        return embed_pictures((picture for _, picture in self._opened(self.files, "Embedding pictures")), model)

    def columns(self, rows: Array) -> dict[str, pl.Series]:
        return {"file": self.members.decode(rows)}

    def member(self, name: Id) -> Id:
        """Accept also a path from the working folder, as a shell completes it."""
        file, folder = (Path(os.path.normpath(Path(str(path)).absolute())) for path in (name, self._folder))
        return file.relative_to(folder).as_posix() if file.is_relative_to(folder) and file.is_file() else name

    def _label(self, file: Path) -> str:
        return os.fsencode(file.relative_to(self._folder).as_posix()).decode(errors="backslashreplace")

    def _opened(self, files: Sequence[Path], title: str) -> Iterator[tuple[Path, Any]]:
        with bar(title, len(files), visible=self._visible) as advance:
            for file in files:
                yield file, open_picture(file)
                advance(1)


class Sentences:
    """The lines of a text file that are not blank. Users name one by its line number, from 1, or by its text."""

    noun = "line"

    def __init__(self, file: Path, encoding: str | None, visible: bool) -> None:
        text = read_text(file, encoding).replace("\r\n", "\n").replace("\r", "\n")
        lines = {number: line.strip() for number, line in enumerate(text.split("\n"), 1) if line.strip()}
        if not lines:
            raise InputError(f"{file} is empty. Give a text file with one sentence a line.")
        self._texts, self._visible = tuple(lines.values()), visible
        self.members = Vocabulary(tuple(lines), self._texts)

    def vectors(self, model: str | None) -> Array:
        with bar("Embedding sentences", len(self._texts), visible=self._visible) as advance:
            return embed_texts(self._texts, model, advance)

    def columns(self, rows: Array) -> dict[str, pl.Series]:
        return {"line": self.members.decode(rows), "text": self.members.name_column(rows)["name"]}


class StoredVectors:
    """The rows of an .npy file, which is mapped and not loaded. Users name one by its number, from 0."""

    noun = "row"

    def __init__(self, file: Path) -> None:
        open_input(file).close()  # for its message about a missing file
        try:
            self._matrix = as_vectors(np.lib.format.open_memmap(file, mode="r"))
        except ValueError as error:
            raise InputError(f"Cannot use {file} as a NumPy array of vectors: {str(error).rstrip('.')}.") from error
        if len(self._matrix) == 0:
            raise InputError(f"{file} holds no vectors.")
        self.members = Vocabulary(tuple(range(len(self._matrix))))

    def vectors(self, model: str | None) -> Array:
        return self._matrix

    def columns(self, rows: Array) -> dict[str, pl.Series]:
        return {"row": pl.Series(rows)}
