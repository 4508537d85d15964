"""Files as text."""

import gzip
import io
import math
import zlib
from codecs import BOM_UTF8
from pathlib import Path

from thali.data.files import PathLike, open_input
from thali.errors import InputError, shown, warn
from thali.numerics.memory import require_memory

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # best first: almost any UTF-8 would also pass as cp1252
_MOST_CHAOS = 0.2  # the library's usual limit, kept for cp1252 alone, since ids such as Ж0 look chaotic in UTF-8 too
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


def as_utf8(raw: bytes, source: object, encoding: str | None) -> bytes:
    if encoding is not None:
        try:
            return raw.decode(encoding).encode().removeprefix(BOM_UTF8)
        except (LookupError, UnicodeError) as error:
            raise InputError(f"Cannot read {source} with encoding={shown(encoding)}: {error}.") from error
    from charset_normalizer import from_bytes

    matches = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None or (match.encoding == "cp1252" and match.chaos > _MOST_CHAOS):
        raise InputError(
            f"{source} is not UTF-8, UTF-16 or cp1252 text. Save it as UTF-8, or name its encoding with encoding=."
        )
    if match.encoding == "cp1252":
        warn(f"{source} is not UTF-8, and was read as cp1252 (Western Windows). If letters look wrong, pass encoding=.")
    return (raw if match.encoding == "utf_8" else str(match).encode()).removeprefix(BOM_UTF8)


def read_text(path: PathLike, encoding: str | None = None) -> str:
    return as_utf8(read_bytes(path), path, encoding).decode()
