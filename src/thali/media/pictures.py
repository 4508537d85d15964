"""Finding and opening pictures, and laying them out on a contact sheet."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from thali.data.files import PathLike, check_writable, replacing
from thali.errors import InputError, counted, examples, import_extra, warn

# HEIC is listed so that a phone's pictures are named as unreadable, not passed over.
SUFFIXES = {
    ".avif",
    ".bmp",
    ".gif",
    ".heic",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}
_READERS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM")
_SHEET_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG", ".webp": "WEBP", ".pdf": "PDF"}
_WORKING_SIZE = 640  # more than a model or a tile needs
_TILE, _GAP, _CAPTION = 256, 12, 24
_WIDEST_SHEET = 8000


def find_pictures(folder: Path, apart_from: Sequence[PathLike | None]) -> list[Path]:
    """Return the pictures in a folder and below it, in order of name, without hidden files."""
    own = {Path(path).expanduser().resolve() for path in apart_from if path is not None}
    visible = (file for file in folder.rglob("*") if not any(part[0] == "." for part in file.relative_to(folder).parts))
    files = sorted(file for file in visible if not file.is_dir() and file.resolve() not in own)
    pictures = [file for file in files if file.suffix.lower() in SUFFIXES]
    if not pictures:
        raise InputError(f"{folder} holds no pictures (JPEG, PNG, WebP, GIF, BMP, TIFF or AVIF).")
    if others := [file.name for file in files if file.suffix.lower() not in SUFFIXES]:
        warn(f"Left out {counted(len(others), 'file')} of other kinds than pictures ({examples(others)}).")
    return pictures


def open_picture(file: Path) -> Any | None:
    """Return a picture as a viewer shows it (upright, RGB, on white) at a modest size, or None if it is unreadable."""
    pillow, operations = import_extra("PIL.Image", "embed"), import_extra("PIL.ImageOps", "embed")
    if not file.is_file():
        return None
    try:
        with warnings.catch_warnings(action="ignore"), pillow.open(file, formats=_READERS) as stored:
            stored.draft("RGB", (_WORKING_SIZE, _WORKING_SIZE))
            picture = operations.exif_transpose(stored)
            if picture.mode.startswith(("I", "F")):  # plain conversion would clip deep greys to white
                levels = np.asarray(picture, np.float32)
                picture = pillow.fromarray((levels.clip(0) * (255 / (levels.max() or 1))).astype(np.uint8))
            picture = picture.convert("RGBA")
    except Exception:  # decoders of damaged files raise many classes
        return None
    picture.thumbnail((_WORKING_SIZE, _WORKING_SIZE))
    # Models scale the short side up, which would make a sliver enormous.
    picture = picture.resize([max(side, max(picture.size) // 8, 4) for side in picture.size])
    return pillow.alpha_composite(pillow.new("RGBA", picture.size, "white"), picture).convert("RGB")


def check_sheet(path: PathLike) -> None:
    check_writable(path)
    if Path(path).suffix.lower() not in _SHEET_FORMATS:
        raise InputError(f"Cannot write the contact sheet {path}: its name must end in {', '.join(_SHEET_FORMATS)}.")


def write_sheet(path: PathLike, files: Sequence[Path], captions: Sequence[str]) -> None:
    """Write the pictures in a grid, in reading order, each above its caption."""
    pillow, drawing, fonts, operations = (
        import_extra(f"PIL.Image{module}", "embed") for module in ("", "Draw", "Font", "Ops")
    )
    rows = max(math.isqrt(len(files) * 2 // 3), 1)
    columns = max(math.ceil(len(files) / rows), 1)
    tile = min(_TILE, _WIDEST_SHEET // columns)
    across, down = tile + _GAP, tile + _CAPTION + _GAP
    sheet = pillow.new("RGB", (columns * across + _GAP, rows * down + _GAP), "white")
    pen, font = drawing.Draw(sheet), fonts.load_default(14)
    for place, (file, caption) in enumerate(zip(files, captions, strict=True)):
        left, top = _GAP + place % columns * across, _GAP + place // columns * down
        if (picture := open_picture(file)) is not None:
            sheet.paste(operations.pad(picture, (tile, tile), color="#eeeeee"), (left, top))
        name = " ".join(caption.split())
        while font.getlength(label := f"{place + 1}. {name}") > tile and len(name) > 4:
            name = "..." + name[4:]
        pen.text((left, top + tile + 4), label, fill="#222222", font=font)
    with replacing(path) as output:
        sheet.save(output, _SHEET_FORMATS[Path(path).suffix.lower()], quality=90)
