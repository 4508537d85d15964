"""The options of every list query. A new one is declared in `ListArguments` and applied in `lists.py`."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias, TypedDict, TypeVar, cast, get_args, get_type_hints

import numpy as np

from thali.data.ids import Id, Ids, Vocabulary, as_list, spelling
from thali.data.items import SideTable
from thali.errors import blaming, option, warn
from thali.model.settings import check_value
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.selection import rules
from thali.selection._rerank import PAGE, POOL
from thali.selection._rules import Quotas

Query = TypeVar("Query", bound=Callable[..., Any])
Boost: TypeAlias = str | Mapping[Any, float]


class ListArguments(TypedDict, total=False):
    """`n` is the length of a list. It holds only `candidates`, and never those in `exclude`. `diversity` runs from 0
    (the best) to 1 (the most varied). Three rules read the item table: `where={"price": {"<": 20}}` keeps some items,
    `at_most={"aisle": 2}` limits each group, and `boost` reorders the relevant ones by multiplying their chances. It
    is a column, a mapping from ids, or a list of those, and `boost_strength` is the power of its factors."""

    n: int
    candidates: Ids | None
    exclude: Ids | None
    diversity: float
    where: Mapping[str, Any] | None
    at_most: Mapping[str, int] | None
    boost: Boost | Sequence[Boost] | None
    boost_strength: float


class BatchArguments(ListArguments, total=False):
    """`exclude_pairs` is a table, or a list of pairs, that says what to keep out of whose list."""

    exclude_pairs: Any


DEFAULTS = {"n": 10, "diversity": 0.0, "boost_strength": 1.0}  # the others are None
MOST_BOOST_STRENGTH = 100


def list_query(method: Query) -> Query:
    """Spell out a method's `**options: Unpack[ListArguments]` for `help`, and refuse any other keyword."""
    signature = inspect.signature(method)
    *own, rest = signature.parameters.values()
    (arguments,) = get_args(rest.annotation)
    shared = [
        inspect.Parameter(name, rest.KEYWORD_ONLY, default=DEFAULTS.get(name), annotation=hint)
        for name, hint in get_type_hints(arguments).items()
    ]
    names = {parameter.name for parameter in own + shared}

    @functools.wraps(method)
    def query(*given: Any, **named: Any) -> Any:
        if not named.keys() <= names:
            raise TypeError(f"{method.__qualname__}() got an unexpected keyword argument {min(named.keys() - names)!r}")
        return method(*given, **named)

    query.__signature__ = signature.replace(parameters=own + shared)  # type: ignore[attr-defined]
    query.__doc__ = "\n\n".join(
        inspect.getdoc(each) or "" for each in dict.fromkeys((method, ListArguments, arguments))
    )
    return cast(Query, query)


@dataclass(frozen=True, eq=False)
class ListOptions:
    """A query's options, on positions."""

    n: int
    allowed: Array | None = None  # a mask over the items
    diversity: float = 0.0
    boosts: Array | None = None  # float32: the logarithm of each item's factor, which may be -inf
    quotas: Quotas | None = None
    barred: Rows | None = None  # for each subject of a batch, the items kept out of its list
    above: Array = field(default_factory=lambda: np.zeros(0, np.int32))  # the items higher on the page; see `below`

    @classmethod
    def of(
        cls,
        items: Vocabulary,
        table: SideTable | None,
        arguments: ListArguments,
        *,
        listed: Array | None = None,
        noun: str = "item",
    ) -> Self:
        """Check a query's arguments. An item outside the mask `listed` is eligible only if `candidates` names it."""
        given: dict[str, Any] = DEFAULTS | dict(arguments)
        check_value("n", given["n"], int, least=0)
        check_value("diversity", given["diversity"], float, least=0, most=1)
        check_value("boost_strength", given["boost_strength"], float, least=0, most=MOST_BOOST_STRENGTH)
        allowed = listed
        if (candidates := given.get("candidates")) is not None:
            allowed = _marked(items, candidates, "candidates", noun)
        if (exclude := given.get("exclude")) is not None:
            allowed = _both(allowed, ~_marked(items, exclude, "exclude", noun))
        allowed = _both(allowed, rules.matching(items, table, given.get("where")))
        boosts = rules.log_boosts(items, table, given.get("boost"), float(given["boost_strength"]), noun)
        quotas = rules.quotas(items, table, given.get("at_most"))
        return cls(min(int(given["n"]), len(items)), allowed, float(given["diversity"]), boosts, quotas)

    def barring(self, pairs: Any, subjects: Any, items: Vocabulary, known: Vocabulary | None = None) -> Self:
        """Add `exclude_pairs` for a batch of `subjects`, which are ids. If they have names, `known` holds them."""
        if pairs is None:
            return self
        from thali.data.pairs import read_subjects_and_items

        with blaming("exclude_pairs"):
            table = read_subjects_and_items(pairs, "exclude_pairs")
            item = items.lookup(table.items.ids, "item", "not excluded")[table.item]
        asked, stated = _spelled(as_list(subjects), known), _spelled(list(table.subjects), known)
        distinct = Vocabulary(tuple(dict.fromkeys(asked)))
        owners = distinct.positions(stated)[table.subject]
        kept = (owners >= 0) & (item >= 0)
        barred = Rows.from_pairs(owners[kept], item[kept], len(distinct))
        return replace(self, barred=barred.take(distinct.positions(asked)))

    def below(self, above: Array, n_items: int) -> Self:
        """Return the options for a row of a page, under rows that hold the items `above`.

        Those are not listed again, and `diversity` steers away from them. Each row has its own quotas.
        """
        above, is_free = np.unique(above).astype(np.int32), np.ones(n_items, bool)
        is_free[above] = False
        return replace(self, allowed=_both(self.allowed, is_free), above=above)

    def within(self, allowed: Array | None) -> Self:
        return replace(self, allowed=_both(self.allowed, allowed))

    def take(self, subjects: Array) -> Self:
        """Return the options for some subjects of the batch."""
        return self if self.barred is None else replace(self, barred=self.barred.take(subjects))

    def shifted(self, first: int, total: int) -> Self:
        """Renumber for a range of `total` positions, in which the items start at `first`. No other is eligible."""

        def padded(values: Array) -> Array:
            return np.pad(values, (first, total - first - len(values)))

        quotas, barred = self.quotas, self.barred
        if quotas is not None:
            starts = np.pad(quotas.starts, (first, total + 1 - first - len(quotas.starts)), "edge")
            quotas = quotas._replace(starts=starts, layers=quotas.layers[:0])
        return replace(
            self,
            allowed=None if self.allowed is None else padded(self.allowed),
            boosts=None if self.boosts is None else padded(self.boosts),
            quotas=quotas,
            barred=None if barred is None else Rows(barred.starts, barred.indices + first),
            above=self.above + first,
        )

    @property
    def depth(self) -> int:
        """How many of a query's best eligible items decide its list."""
        is_varied = self.diversity and self.n > (0 if len(self.above) else 1)
        return (self.n - 1) // PAGE * PAGE + POOL if is_varied else self.n


def _both(first: Array | None, second: Array | None) -> Array | None:
    return second if first is None else first if second is None else first & second


def _marked(items: Vocabulary, ids: Ids, argument: str, noun: str) -> Array:
    outcome, other, use = {
        "candidates": ("left out of the candidates", "boost", f"To weigh each {noun}"),
        "exclude": ("not excluded", "exclude_pairs", "To exclude from one list of a batch"),
    }[argument]
    if isinstance(ids, Mapping):
        warn(f"{option(argument)} is a mapping, of which only the keys count. {use}, give {option(other)}.")
    with blaming(argument):
        positions = items.lookup(ids, noun, outcome)
    mask = np.zeros(len(items), bool)
    mask[positions[positions >= 0]] = True
    return mask


def _spelled(ids: list[Id], known: Vocabulary | None) -> list[str]:
    if known is not None and known.names is not None:
        ids = [given if at < 0 else known.ids[at] for given, at in zip(ids, known.encode(ids).tolist(), strict=True)]
    return list(map(spelling, ids))
