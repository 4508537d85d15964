"""The base class of every model."""

import dataclasses
import datetime
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import polars as pl

from thali import __version__
from thali.data.containers import times_of
from thali.data.files import PathLike
from thali.data.ids import Vocabulary
from thali.data.items import SideTable
from thali.data.reading import Like, Reading
from thali.errors import InputError, blaming, collect_notes, examples, stored
from thali.model.archive import digest, write_archive
from thali.model.checkpoint import Checkpoint
from thali.model.migrations import FORMAT_VERSION, upgraded
from thali.model.progress import announcing_compilation, is_watched
from thali.model.records import field_types, flatten, restore
from thali.model.run import Account, Run
from thali.model.settings import check_settings, setting
from thali.numerics.threads import Workers, one_blas_thread
from thali.tasks import task_of


class Checked(Protocol):
    def check(self) -> None:
        """Raise ValueError unless every query can safely run on this record, nested records included."""


Record = TypeVar("Record", bound=Checked)


class Fitted(NamedTuple, Generic[Record]):
    record: Record
    account: Account
    tables: dict[str, SideTable]


class NotFittedError(InputError, AttributeError):
    """An AttributeError too, so that `hasattr(model, "items_")` is False before a fit."""


@dataclass(kw_only=True, eq=False)
class Model(Generic[Record]):
    """Settings, which are the dataclass's fields, and after a fit one frozen record that answers every query.

    A subclass is also a `@dataclass(kw_only=True, eq=False)`. Its `fit` reads the data and returns `self._fit(...)`,
    and its queries read `self._record`. The command, the server and the report see only its public methods, `_ids`,
    `_table`, `_account` and `_read`; the rest they get from its task's row in `thali.tasks`.
    """

    random_state: int = setting(0, least=0)
    n_jobs: int | None = setting(None, least=-1, most=1024)
    progress: bool | None = None

    _record_type: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]  # or `dataclass` would write its own

    def __repr__(self) -> str:
        call = f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.get_params().items())})"
        if not self.__sklearn_is_fitted__():
            return call
        sizes = " and ".join(f"{len(ids):,} {role}" for role, ids in self._ids.items())
        return f"<{call}, fitted, with {sizes}>"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings, as scikit-learn's `clone` expects."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def set_params(self, **settings: Any) -> Self:
        """Change settings for the next fit."""
        if unknown := sorted(settings.keys() - self.get_params().keys()):
            known = ", ".join(self.get_params())
            raise InputError(f"{type(self).__name__} has no setting {examples(unknown)}. It has {known}.")
        vars(self).update(settings)
        return self

    def info(self) -> pl.DataFrame:
        """Describe the fitted model: its settings, how its data was read, what the fit found, and the warnings."""
        account = self._account
        rows = [("model", type(self).__name__)]
        rows += [(name, str(value)) for name, value in self._settings().items()]
        rows += [*account.reading.facts.items(), *account.facts.items()]
        if (table := self._table()) is not None:
            rows.append(("item table", ", ".join(column.label for column in table.columns)))
        rows += [("note", note) for note in account.reading.notes + account.notes]
        return pl.DataFrame({"property": [name for name, _ in rows], "value": [value for _, value in rows]})

    @property
    def trace_(self) -> pl.DataFrame:
        """The fit's objective after each step: step, objective, measure (what it is). Empty if it took no steps."""
        traces = self._account.traces
        measure = min(traces, key=lambda name: not name.startswith("objective"), default="")
        rows = [(step, value, measure) for step, value in traces.get(measure, [])]
        return pl.DataFrame(rows, {"step": pl.Int64, "objective": pl.Float64, "measure": pl.String}, orient="row")

    def score(self, data: Any, y: None = None) -> float:
        """Measure the model on held-out data in one figure, where higher is better, as scikit-learn's tools expect.

        It is the MRR for baskets, minus the RMSE for ratings, the AUC for links and NDCG@10 for events.
        """
        from thali.evaluation import score  # evaluation is built on models, so it is imported on use

        return score(self, data)

    def _read(self, data: Any, **options: Any) -> Any:
        """Read more data as the fit's was read, but for any `options`. That of an empty day has a length of 0."""
        from thali.data.later import read_later

        table = self._table()
        return read_later(task_of(self).name, data, self._like(), None if table is None else table.ids, options)

    def _like(self) -> Like:
        return Like.with_sides(self._account.reading, *self._ids.values())

    def _put(self, rows: Any, side: str = "items", *, whole: bool = False) -> SideTable:
        """Return a side table with these rows' fields changed, or with `whole` rows replaced."""
        from thali.data.later import refuse_text
        from thali.data.side import put_rows

        old, known = self._table(side), self._ids.get(side, self._listed_ids)
        table = put_rows(old, rows, known, whole=whole)
        if side == "items":
            table = _without_ignored(table, self._account.reading)
            if old is None or len(table.ids) > len(old.ids):
                new = table.ids.take(np.arange(0 if old is None else len(old.ids), len(table.ids)))
                refuse_text("items", known.adopted(new), known)
        return table

    def with_items(self, table: Any, *, categorical: Any = ()) -> Self:
        """Return a new model with this item table in place of the old one, with no refit: today's prices and stock.

        For links, it is the table of the nodes that are listed.
        """
        from thali.data.side import read_side_tables

        with blaming("table"):
            (items,) = read_side_tables({"item_features": (table, self._listed_ids)}, categorical, like=self._table())
        assert items is not None
        items = _without_ignored(items, self._account.reading)
        return self._with_record(self._record_with(items), tables={"items": items})

    def save(self, path: PathLike) -> None:
        """Write the model to one file, atomically. Except for a set model's, the file holds its users' histories."""
        write_archive(path, {"model": type(self).__name__, "settings": self._settings(), **self._fitted_tree()})

    def _fit(
        self,
        train: Callable[[Run], Record],
        reading: Reading,
        inputs: object,
        checkpoint: PathLike | None,
        **tables: SideTable | None,
    ) -> Self:
        """Check the settings, call `train`, and keep its record. If it fails, the model stays as it was.

        `inputs` is all the data that the result depends on (arrays, records, and tuples or dicts of them; no Polars
        objects): a checkpoint made from other inputs is refused. `tables` are kept for the rules of lists: that of what
        is listed is `items`. BLAS runs on one thread meanwhile.
        """
        check_settings(self)
        visible = is_watched() if self.progress is None else bool(self.progress)
        with Workers(self.n_jobs) as workers, collect_notes() as notes, ExitStack() as stack:
            stack.enter_context(one_blas_thread())
            if visible:
                stack.enter_context(announcing_compilation())
            saved = None
            if checkpoint is not None:
                settings = {"model": type(self).__name__, **self._settings(), "n_jobs": workers.count}
                settings["release"] = __version__
                saved = Checkpoint(checkpoint, settings, digest(flatten(inputs)))
            run = Run(int(self.random_state), workers, visible=visible, checkpoint=saved)
            record = train(run)
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        account = replace(run.account, reading=reading, notes=tuple(map(stored, notes)), fitted_at=now)
        kept = {side: _without_ignored(table, reading) for side, table in tables.items() if table is not None}
        self._fitted = Fitted(record, account, kept)
        self._name_from(kept.get("items"), None)
        return self

    def _with_record(
        self,
        record: Record,
        *,
        tables: Mapping[str, SideTable | None] | None = None,
        holds: str | None = None,
        latest: Any = None,
        **facts: str,
    ) -> Self:
        """Return a new model with another record, any `tables` that are new, and `facts` added to its account.

        `holds` says how much data it now has. `latest` is the data that it took in, or its last Unix time in seconds.
        """
        _, account, old = self._require_fit()
        reading = _refreshed(account.reading, holds, latest)
        account = replace(account, reading=reading, facts=account.facts | facts)
        model, new = replace(self), {side: table for side, table in (tables or {}).items() if table is not None}
        model._fitted = Fitted(record, account, old | new)
        model._name_from(new.get("items"), old.get("items"))
        return model

    def _name_from(self, table: SideTable | None, earlier: SideTable | None) -> None:
        """Name the lists by an item table's titles, unless they have names that are not from its `earlier` version."""
        if table is None or (titles := table.titles) is None or (earlier is not None and titles is earlier.titles):
            return
        field, ids = [*self._ids.items()][-1]
        if field not in field_types(type(self._record)):  # it names its items in its own way
            return
        own = {str(one): name for one, name in zip(ids, ids.names or (), strict=False) if name}
        before = {} if earlier is None else earlier.names()
        if not own or (before and all(before.get(one, name) == name for one, name in own.items())):
            record: Any = self._record
            self._fitted = self._fitted._replace(record=replace(record, **{field: ids.named(own | table.names())}))

    def _record_with(self, table: SideTable) -> Record:
        """Return the record that goes with a new item table, for `with_items`."""
        return self._record

    @property
    def _ids(self) -> dict[str, Vocabulary]:
        """The model's ids by role, such as "users" and "items". Lists are made of the last."""
        raise NotImplementedError

    @property
    def _listed_ids(self) -> Vocabulary:
        return [*self._ids.values()][-1]

    @property
    def _record(self) -> Record:
        return self._require_fit().record

    @property
    def _account(self) -> Account:
        return self._require_fit().account

    def _table(self, side: str = "items") -> SideTable | None:
        return self._require_fit().tables.get(side)

    def _require_fit(self) -> Fitted[Record]:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} has not been fitted. Call fit(data) first.")
        return self._fitted

    def _settings(self) -> dict[str, Any]:
        """The settings that belong to the model, not to the machine or terminal that it runs on."""
        return {name: flatten(value) for name, value in self.get_params().items() if name not in ("n_jobs", "progress")}

    def _fitted_tree(self) -> dict[str, Any]:
        return {part: flatten(value) for part, value in self._require_fit()._asdict().items()}

    def _restore(self, tree: dict[str, Any]) -> None:
        record, account = restore(tree["record"], self._record_type), restore(tree["account"], Account)
        self._fitted = Fitted(record, account, restore(tree["tables"], dict[str, SideTable]))

    def _check(self) -> None:
        self._record.check()
        for table in self._fitted.tables.values():
            table.check()

    def __getstate__(self) -> dict[str, Any]:
        # Trees leave out whatever the records have cached.
        fitted = self._fitted_tree() if self.__sklearn_is_fitted__() else {}
        return {"version": FORMAT_VERSION, "settings": self.get_params(), **fitted}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgraded(state | {"model": type(self).__name__}, state.get("version", 1))
        vars(self).update(state["settings"])
        if "record" in state:
            self._restore(state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags  # only scikit-learn calls this

        return Tags(estimator_type=None, target_tags=TargetTags(required=False), input_tags=InputTags(string=True))


def _refreshed(reading: Reading, holds: str | None, latest: Any) -> Reading:
    facts = reading.facts | ({} if holds is None else {"read": holds})
    if isinstance(latest, int | float):
        facts["last date"] = datetime.datetime.fromtimestamp(latest, datetime.UTC).date().isoformat()
    elif latest is not None and (last := Reading().finding("", times_of(latest)).facts.get("last date")):
        facts["last date"] = max(last, facts.get("last date", ""))
    return reading if facts == reading.facts else replace(reading, facts=facts)


def _without_ignored(table: SideTable, reading: Reading) -> SideTable:
    """A fee that was left out of the data has no sales, so its row would make it a new product."""
    is_listed = (table.ids.positions(reading.ignored) >= 0).any()
    return table.without(Vocabulary(reading.ignored)) if is_listed else table
