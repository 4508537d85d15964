"""The user's ids and names, and their positions in a model's arrays."""

import threading
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import polars as pl

from thali.errors import InputError, Remark, UnknownIdError, counted, examples, shown, warn
from thali.numerics.arrays import Array, expect

if TYPE_CHECKING:
    from thali.numerics.search import LabelIndex

Id: TypeAlias = int | str
Ids: TypeAlias = Id | Iterable[Id]
Unknown: TypeAlias = Literal["error", "fallback"]

_FEW = 200  # ids are gathered in Python: Polars plans a query for each gather, a third of a short list's time
_GROWING = threading.Lock()  # held while a vocabulary hands its index on to a longer one


def is_one(ids: object) -> bool:
    """Tell a single id from a collection of them."""
    return isinstance(ids, str | bytes) or not isinstance(ids, Iterable) or getattr(ids, "ndim", 1) == 0


def as_list(ids: Any) -> list[Any]:
    """Turn one id, or a list, array or column of them, into a list."""
    if is_one(ids):
        return [ids.item() if isinstance(ids, np.ndarray) else ids]
    if len(getattr(ids, "shape", ())) > 1:
        raise InputError(f"Expected a list or one column of ids, but got a table of shape {ids.shape}.")
    for method in ("tolist", "to_list", "to_pylist"):
        if hasattr(ids, method):
            return getattr(ids, method)()
    return list(ids)


def spelling(value: object) -> str:
    """Return the text that identifies an id, so that `7`, `7.0` and `"7"` are one id in a query."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip())
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if not is_one(value):
        raise InputError(f"An id is text or a whole number, but got {shown(value)}.")
    return "" if value is None else str(value)


def id_series(name: str, ids: Sequence[Any]) -> pl.Series:
    """Make a column of ids: integers if they all are, else text."""
    if set(map(type, ids)) != {int}:
        return pl.Series(name, [value if type(value) is str else spelling(value) for value in ids], pl.String)
    least, most = min(ids), max(ids)
    if least >= -(2**63) and most < 2**63:
        return pl.Series(name, ids, pl.Int64)
    return pl.Series(name, ids, pl.UInt64) if least >= 0 and most < 2**64 else id_series(name, list(map(str, ids)))


def _is_strict(unknown: Unknown) -> bool:
    if unknown not in ("error", "fallback"):
        raise InputError(f"unknown must be 'error' or 'fallback', but got {shown(unknown)}.")
    return unknown == "error"


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@dataclass(frozen=True, eq=False, repr=False)
class Vocabulary:
    """Distinct ids, with optional names. Position i is row i of a model's arrays.

    They are all text or all integers, except that visitors with text ids may follow users with integer ones.
    Nothing here uses Polars' thread pool, which a forked child does not inherit.
    """

    ids: tuple[Id, ...]
    names: tuple[str | None, ...] | None = None
    other_ids: tuple[str, ...] = ()  # those that only the file of names had, and an item table may yet list
    other_names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Id]:
        return iter(self.ids)

    def __repr__(self) -> str:
        return f"Vocabulary({counted(len(self), 'id')}: {examples(self.ids)})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}  # without the indexes

    def check(self) -> None:
        expect(set(map(type, self.ids)) <= {int, str} and len(set(self.ids)) == len(self), "ids")
        expect(self.names is None or len(self.names) == len(self), "names")
        expect(len(self.other_ids) == len(self.other_names), "names")

    def encode(self, ids: Ids) -> Array:
        """Return the position of each id or name as int32, -1 where it is unknown."""
        if isinstance(ids, pl.Series) and ids.dtype.is_integer() and not ids.has_nulls():
            ids = ids.to_numpy()
        if isinstance(ids, np.ndarray) and ids.dtype.kind in "iu" and ids.ndim == 1:
            distinct, inverse = np.unique(ids, return_inverse=True)
            return self.encode(distinct.tolist())[inverse]
        values = as_list(ids)
        positions = self.positions(list(map(str if set(map(type, values)) <= {str, int} else spelling, values)))
        for entry in np.flatnonzero(positions < 0):
            text = spelling(values[entry])
            positions[entry] = at if (at := self._find(text)) >= 0 else self._named(text)
        return positions

    def positions(self, texts: Sequence[str]) -> Array:
        """Like `encode`, for ids that are already spelled out; names do not count."""
        found = np.fromiter(map(self._positions.get, texts, repeat(-1)), np.int32, len(texts))
        return found if len(self._positions) == len(self) else np.where(found < len(self), found, np.int32(-1))

    def matching(self, value: Id) -> list[int]:
        """Return the position of an id or, failing that, of every id with that name in any letter case."""
        text = spelling(value)
        return [at] if (at := self._find(text)) >= 0 else self._positions_of_name.get(_fold(text), [])

    def lookup(self, ids: Ids, noun: str, remedy: str) -> Array:
        """Encode ids, with one warning for the unknown ones that ends in `remedy`, such as "left out"."""
        if isinstance(ids, Iterator):
            ids = list(ids)
        positions = self.encode(ids)
        if (positions < 0).any():
            values = as_list(ids)
            unknown = dict.fromkeys(values[entry] for entry in np.flatnonzero(positions < 0))
            warn(Remark(counted(len(unknown), f"unknown {noun}"), examples(unknown), outcome=f": {remedy}"))
        return positions

    def resolve(self, ids: Ids, noun: str, unknown: Unknown, remedy: str) -> Array:
        """Encode a query's subject: a lone unknown id is an error unless `unknown="fallback"`, and a batch warns."""
        if _is_strict(unknown) and is_one(ids):
            return np.array([self.require(ids, noun)], np.int32)
        return self.lookup(ids, noun, remedy)

    def resolve_one(self, value: Id, noun: str, unknown: Unknown, remedy: str) -> int:
        """Like `resolve`, for a query that takes no batch."""
        if _is_strict(unknown) or not is_one(value):
            return self.require(value, noun)
        return int(self.lookup(value, noun, remedy)[0])

    def resolve_set(self, ids: Ids, noun: str, unknown: Unknown, remedy: str) -> Array:
        """Like `resolve`, for ids that are one subject together, such as a cart: it is unknown if they all are."""
        values = as_list(ids)
        if _is_strict(unknown) and values and (self.encode(values) < 0).all():
            raise self.unknown_error(values[0], noun)
        return self.lookup(values, noun, remedy)

    def require(self, value: Any, noun: str) -> int:
        """Return the position of one id or name, or raise UnknownIdError."""
        if not is_one(value):
            raise InputError(f"Expected one {noun}, but got {shown(value)}.")
        position = int(self.encode(value)[0])
        if position < 0:
            raise self.unknown_error(value, noun)
        return position

    def unknown_error(self, value: Any, noun: str) -> UnknownIdError:
        """Make the error for an unknown id, naming close matches."""
        close = ", ".join(map(self.label, self._index.close_matches(spelling(value), 3)))
        hint = f"Close matches: {close}." if close else f"Known ones look like {examples(self.ids)}"
        return UnknownIdError(f"Unknown {noun} {shown(value)}. {hint}")

    def search_and_count(self, text: str, n: int) -> tuple[list[int], int]:
        """Return up to n positions whose id or name holds every word of `text`, and how many do in all."""
        if not text.strip():
            return list(range(min(n, len(self)))), len(self)
        found, count = self._index.search(text, n)
        if (exact := self._find(spelling(text))) < 0:
            return found, count
        return list(dict.fromkeys([exact, *found]))[:n], max(count, 1)

    def warm_up(self) -> None:
        """Build the indexes that a first query, search or unknown id would otherwise wait for."""
        self.matching("")
        self._index.close_matches("a", 1)
        self._index.search("a", 1)

    def label(self, position: int) -> str:
        """Quote an id, and its name if it has one, for a message."""
        name = self.names and self.names[position]
        return shown(self.ids[position]) + (f" ({shown(name)})" if name else "")

    def decode(self, positions: Array) -> pl.Series:
        if len(positions) > _FEW and not self._is_mixed:
            return self._id_column.gather(np.asarray(positions, np.uint32))
        chosen = [self.ids[at] for at in positions.tolist()]
        return id_series("", chosen) if self._is_mixed and chosen else pl.Series("", chosen, self._dtype)

    def name_column(self, positions: Array) -> dict[str, pl.Series]:
        """Return a result's last column, `{"name": ...}`, or nothing if there are no names."""
        if self.names is None:
            return {}
        if len(positions) > _FEW:
            return {"name": self._name_column.gather(np.asarray(positions, np.uint32))}
        return {"name": pl.Series("name", [self.names[at] for at in positions.tolist()], pl.String)}

    def echo(self, ids: Ids, positions: Array, owners: Array) -> pl.Series:
        """Return a batch's id for each row of its results: the model's own where it knows it, else as it was given."""
        if (positions >= 0).all():
            return self.decode(positions[owners])
        given = zip(as_list(ids), positions.tolist(), strict=True)
        return id_series("", [self.ids[at] if at >= 0 else self._own_kind(value) for value, at in given]).gather(owners)

    def take(self, positions: Array) -> "Vocabulary":
        chosen = positions.tolist()
        names = None if self.names is None else tuple(map(self.names.__getitem__, chosen))
        return replace(self, ids=tuple(map(self.ids.__getitem__, chosen)), names=names)

    def appended(self, other: "Vocabulary") -> "Vocabulary":
        """Return these ids as they are, then those of `other` that are new. The time follows the new ones."""
        if not self.ids:
            return other
        if not (new := other.take(np.flatnonzero(other.positions_in(self) < 0))).ids:
            return self
        ids, names = tuple(map(self._own_kind, new.ids)), None
        if self.names is not None or new.names is not None:
            unused = dict(zip(self.other_ids, self.other_names, strict=True))
            given = zip(map(str, ids), new.names or repeat(None), strict=False)
            names = (self.names or (None,) * len(self)) + tuple(unused.get(text, name) for text, name in given)
        joined = replace(self, ids=self.ids + ids, names=names)
        vars(joined)["_is_mixed"] = self._is_mixed or len({type(self.ids[0]), *map(type, ids)}) > 1
        if vars(self).get("_dtype") == pl.Int64 and id_series("", ids).dtype == pl.Int64:
            vars(joined)["_dtype"] = self._dtype
        with _GROWING:
            if len(self._positions) == len(self):  # both can use one index, since `positions` knows where each ends
                self._positions.update(zip(map(str, ids), range(len(self), len(joined)), strict=True))
                vars(joined)["_positions"] = self._positions
        return joined

    def extended(self, other: "Vocabulary") -> "Vocabulary":
        """Like `appended`, but all become text if any new one is, and missing names come from `other`."""
        joined = self.appended(other)
        if joined._is_mixed:
            joined = replace(joined, ids=tuple(map(str, joined.ids)))
        at = other.positions_in(joined).tolist() if other.names else []
        names = joined.names or (None,) * len(joined) * bool(at)
        if missing := {
            place: name for place, name in zip(at, other.names or (), strict=True) if name and not names[place]
        }:
            return replace(joined, names=tuple(missing.get(place, name) for place, name in enumerate(names)))
        return joined

    def adopted(self, other: "Vocabulary", *, merge_case: bool = False) -> "Vocabulary":
        """Spell the ids of later data as these are: as integers or text, and in the same case if cases were merged."""
        texts = list(map(str, other.ids))
        found = self.positions(texts).tolist()
        for entry in [entry for entry, at in enumerate(found) if at < 0] if -1 in found else ():
            at = self._find(texts[entry])
            found[entry] = self._positions_in_any_case.get(texts[entry].casefold(), at) if merge_case else at
        ids = tuple(self.ids[at] if at >= 0 else self._own_kind(text) for text, at in zip(texts, found, strict=True))
        return replace(other, ids=ids) if self.ids and len(set(ids)) == len(ids) else other

    def joined_by(self, other: "Vocabulary") -> "Vocabulary":
        """Like `extended`, for the ids of new data, where a name stands for its id as it does in a query."""
        is_name = (other.positions_in(self) < 0) & (self.encode(other.ids) >= 0)
        return self.extended(other.take(np.flatnonzero(~is_name)))

    def positions_in(self, other: "Vocabulary") -> Array:
        """Return where each of these ids stands in `other`, or -1."""
        return other.positions(list(map(str, self.ids)))

    def named(self, names: Mapping[str, str]) -> "Vocabulary":
        """Return the same ids with names, from a mapping whose keys are ids spelled as text."""
        return replace(self, names=tuple(map(names.get, map(str, self.ids))))

    def _own_kind(self, value: object) -> Id:
        text = spelling(value)
        digits = text.removeprefix("-")
        whole = digits.isascii() and digits.isdigit() and len(digits) < 21 and str(int(text)) == text
        return int(text) if whole and self.ids and type(self.ids[0]) is int else text

    def _find(self, text: str) -> int:
        """Return the position of an id, or -1. A whole number is the same with a point, as in 17850.0."""
        whole = text.removesuffix(".0")
        spellings = [text, whole, f"{whole}.0"] if whole.isdecimal() else [text]
        return next((at for each in spellings if (at := self._positions.get(each, len(self))) < len(self)), -1)

    def _named(self, text: str) -> int:
        fits = self._positions_of_name.get(_fold(text), [])
        fits = [at for at in fits if self.names and self.names[at] == text] or fits
        if len(fits) > 1:
            choices = examples((self.ids[at] for at in fits), 5)
            raise InputError(f"The name {shown(text)} fits {len(fits)} ids ({choices}). Give the id instead.")
        return fits[0] if fits else -1

    @cached_property
    def _positions(self) -> dict[str, int]:
        return dict(zip(map(str, self.ids), range(len(self)), strict=True))

    @cached_property
    def _positions_in_any_case(self) -> dict[str, int]:
        return {str(one).casefold(): at for at, one in enumerate(self.ids)}

    @cached_property
    def _is_mixed(self) -> bool:
        return len(set(map(type, self.ids))) > 1

    @cached_property
    def _dtype(self) -> pl.DataType:
        return self._id_column.dtype if self.ids and type(self.ids[0]) is int else pl.String()

    @cached_property
    def _positions_of_name(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.names or ()):
            if name:
                positions.setdefault(_fold(name), []).append(position)
        return positions

    @cached_property
    def _index(self) -> "LabelIndex":
        from thali.numerics.search import LabelIndex  # which loads Numba

        names = {at: name for at, name in enumerate(self.names or ()) if name}
        return LabelIndex([*map(str, self.ids), *names.values()], np.array([*range(len(self)), *names], np.int32))

    @cached_property
    def _id_column(self) -> pl.Series:
        return id_series("", self.ids)

    @cached_property
    def _name_column(self) -> pl.Series:
        return pl.Series("name", self.names, pl.String)


def compact(vocabulary: Vocabulary, positions: Array) -> tuple[Vocabulary, Array]:
    """Drop the ids that `positions` does not use, and renumber. A position of -1 stays."""
    used = np.zeros(len(vocabulary) + 1, bool)
    used[positions] = True
    if used[:-1].all():
        return vocabulary, positions.astype(np.int32, copy=False)
    renumbered = np.cumsum(used, dtype=np.int32) - 1
    renumbered[-1] = -1
    return vocabulary.take(np.flatnonzero(used[:-1])), renumbered[positions]
