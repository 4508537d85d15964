"""Files as text."""

import codecs
import gzip
import io
import zlib
from codecs import BOM_UTF8
from pathlib import Path

from thali.data.files import PathLike, open_input
from thali.errors import InputError, Remark, option, warn
from thali.numerics.memory import require_memory

_GZIP = b"\x1f\x8b"
_MEMORY_PER_BYTE = 3  # the least that reading takes, for each byte of a file


def read_bytes(path: PathLike) -> bytes:
    """Read a whole file, unpacking gzip."""
    with open_input(path) as file:
        require_memory(_MEMORY_PER_BYTE * Path(file.name).stat().st_size, f"Reading {path}")
        raw = file.read()
    if not raw.startswith(_GZIP):
        return raw
    unpacked = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(raw)) as stream:
            while unpacked.write(stream.read(1 << 26)):
                require_memory(_MEMORY_PER_BYTE * unpacked.tell(), f"Unpacking {path}")
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged or unfinished gzip file ({error}). Copy it again.") from error
    return unpacked.getvalue()


def require_text_memory(text: bytes, source: object, costs: dict[str, int]) -> None:
    """Refuse text that cannot be split in memory. Each of some marks, such as a separator, `costs` some bytes."""
    sample = text[: 1 << 20]
    each = sum(cost * sample.count(mark.encode()) for mark, cost in costs.items()) / max(len(sample), 1)
    require_memory(len(text) * (1 + each), f"Reading {source}")


def as_utf8(raw: bytes, source: object, encoding: str | None, earlier: str | None = None) -> bytes:
    """Decode text in the `encoding` given, or else as UTF-8, as an `earlier` file was, or as Excel saves it."""
    if encoding is not None:
        try:
            return raw.decode(encoding).encode().removeprefix(BOM_UTF8)
        except (LookupError, UnicodeError) as error:
            raise InputError(f"Cannot read {source} with {option('encoding', encoding)}: {error}.") from error
    if raw in (b"", BOM_UTF8):
        return b""
    from bs4 import UnicodeDammit

    likely = ["utf-8", earlier or "windows-1252"]
    decoded = UnicodeDammit(raw, user_encodings=likely[::-1] if earlier and b"\0" in raw[:100] else likely)
    if decoded.contains_replacement_characters:
        raise InputError(f"{source} is not UTF-8, UTF-16 or cp1252 text. Name its encoding with {option('encoding')}.")
    if not (found := decoded.original_encoding or "utf-8").startswith("utf") and not earlier:
        remedy = f"If letters look wrong, name its encoding with {option('encoding')}."
        warn(Remark(f"{source} is not UTF-8, and was read as {codecs.lookup(found).name}", remedy=remedy))
    return raw.removeprefix(BOM_UTF8) if found == "utf-8" else (decoded.unicode_markup or "").encode()


def read_text(path: PathLike, encoding: str | None = None) -> str:
    return as_utf8(read_bytes(path), path, encoding).decode()
