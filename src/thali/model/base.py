"""The base class of every model."""

import dataclasses
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import polars as pl

from thali.data.containers import Reading
from thali.data.files import PathLike
from thali.errors import InputError, collect_notes, examples
from thali.model.archive import digest, write_archive
from thali.model.checkpoint import Checkpoint
from thali.model.progress import announcing_compilation, is_watched
from thali.model.records import flatten, restore
from thali.model.run import Account, Run
from thali.model.settings import check_settings, setting
from thali.numerics.threads import Workers, one_blas_thread


class Checked(Protocol):
    def check(self) -> None:
        """Raise ValueError unless every query can safely run on this record, nested records included."""


Record = TypeVar("Record", bound=Checked)


class NotFittedError(InputError, AttributeError):
    """An AttributeError too, so that `hasattr(model, "items_")` is False before a fit."""


@dataclass(kw_only=True, eq=False)
class Model(Generic[Record]):
    """Settings, which are the dataclass's fields, and after a fit one frozen record that answers every query.

    A subclass is also a `@dataclass(kw_only=True, eq=False)`. Its `fit` reads the data and returns `self._fit(...)`,
    and its queries read `self._record`.
    """

    random_state: int = setting(0, least=0)
    n_jobs: int | None = setting(None, least=-1, most=1024)
    progress: bool | None = None

    _record_type: ClassVar[Any]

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
        rows += [("note", note) for note in account.reading.notes + account.notes]
        return pl.DataFrame({"property": [name for name, _ in rows], "value": [value for _, value in rows]})

    def save(self, path: PathLike) -> None:
        """Write the model to one file, atomically. A rating or link model's file holds its users' histories."""
        write_archive(path, {"model": type(self).__name__, "settings": self._settings(), **self._fitted_tree()})

    def _fit(
        self, train: Callable[[Run], Record], reading: Reading, inputs: object, checkpoint: PathLike | None
    ) -> Self:
        """Check the settings, call `train`, and keep its record. If it fails, the model stays as it was.

        `inputs` is all the data that the result depends on (arrays, records, and tuples or dicts of them; no Polars
        objects): a checkpoint made from other inputs is refused. BLAS runs on one thread meanwhile.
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
                saved = Checkpoint(checkpoint, settings, digest(flatten(inputs)))
            run = Run(int(self.random_state), workers, visible=visible, checkpoint=saved)
            record = train(run)
        self._fitted = (record, replace(run.account, reading=reading, notes=tuple(map(str, notes))))
        return self

    def _with_record(self, record: Record, **facts: str) -> Self:
        """Return a new model with these settings and another record, adding `facts` to its account."""
        model = replace(self)
        model._fitted = (record, replace(self._account, facts=self._account.facts | facts))
        return model

    @property
    def _record(self) -> Record:
        return self._require_fit()[0]

    @property
    def _account(self) -> Account:
        return self._require_fit()[1]

    def _require_fit(self) -> tuple[Record, Account]:
        if not hasattr(self, "_fitted"):
            raise NotFittedError(f"This {type(self).__name__} has not been fitted. Call fit(data) first.")
        return self._fitted

    def _settings(self) -> dict[str, Any]:
        """The settings that belong to the model, not to the machine or terminal that it runs on."""
        return {name: flatten(value) for name, value in self.get_params().items() if name not in ("n_jobs", "progress")}

    def _fitted_tree(self) -> dict[str, Any]:
        return {"record": flatten(self._record), "account": flatten(self._account)}

    def _restore(self, tree: dict[str, Any]) -> None:
        self._fitted = (restore(tree["record"], self._record_type), restore(tree["account"], Account))

    def __getstate__(self) -> dict[str, Any]:
        # Trees leave out whatever the records have cached.
        return {"settings": self.get_params(), **(self._fitted_tree() if hasattr(self, "_fitted") else {})}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state["settings"])
        if "record" in state:
            self._restore(state)
