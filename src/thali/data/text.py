"""Files as text."""

import gzip
import io
import zlib
from pathlib import Path

from thali.data.files import PathLike, open_input
from thali.errors import InputError, shown, warn
from thali.numerics.memory import require_memory

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # best first: almost any UTF-8 would also pass as cp1252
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


def decode(raw: bytes, source: object, encoding: str | None) -> str:
    if encoding is not None:
        try:
            return raw.decode(encoding).removeprefix("\ufeff")
        except (LookupError, UnicodeError) as error:
            raise InputError(f"Cannot read {source} with encoding={shown(encoding)}: {error}.") from error
    from charset_normalizer import from_bytes

    matches = from_bytes(raw, cp_isolation=_ENCODINGS, preemptive_behaviour=False)
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None:
        raise InputError(
            f"{source} is not UTF-8, UTF-16 or cp1252 text. Save it as UTF-8, or name its encoding with encoding=."
        )
    if match.encoding == "cp1252":
        warn(f"{source} is not UTF-8, and was read as cp1252 (Western Windows). If letters look wrong, pass encoding=.")
    return str(match).removeprefix("\ufeff")


def read_text(path: PathLike, encoding: str | None = None) -> str:
    return decode(read_bytes(path), path, encoding)
