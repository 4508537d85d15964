"""What a trainer is given for one fit, and the account of that fit that the model keeps."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from thali.data.reading import Reading
from thali.errors import warn
from thali.model.checkpoint import Checkpoint
from thali.model.progress import bar
from thali.model.records import flatten, restore
from thali.numerics.memory import require_memory
from thali.numerics.threads import Workers

State = TypeVar("State")


@dataclass(frozen=True)
class Account:
    """How a model came to be, for `info` and the report."""

    reading: Reading = field(default_factory=Reading)
    facts: dict[str, str] = field(default_factory=dict)
    traces: dict[str, list[tuple[int, float]]] = field(default_factory=dict)  # (step, value) by measure
    notes: tuple[str, ...] = ()
    fitted_at: str = ""  # UTC, in ISO form


class Run:
    """One fit: its seed, threads, progress bars and checkpoint. Tests can make a plain one, `Run(0, Workers(1))`."""

    def __init__(
        self, seed: int, workers: Workers, *, visible: bool = False, checkpoint: Checkpoint | None = None
    ) -> None:
        self.seed = seed
        self.workers = workers
        self._visible = visible
        self._checkpoint = checkpoint
        saved = checkpoint.trees.get("$account") if checkpoint else None
        self.account: Account = restore(saved, Account) if saved else Account()

    def stage(self, title: str, total: int | None = None) -> AbstractContextManager[Callable[[int], None]]:
        """Show progress: `with run.stage("Sampling", sweeps) as advance: ... advance(1)`."""
        return bar(title, total, visible=self._visible)

    def fact(self, name: str, value: object) -> None:
        """Record something that the fit found or chose, such as ("dimensions used", 23)."""
        self.account.facts[name] = f"{value:.4g}" if isinstance(value, float) else str(value)

    def trace(self, measure: str, step: int, value: float) -> None:
        """Record a point of a curve that the report plots, such as ("validation loss", epoch, loss)."""
        points = self.account.traces.setdefault(measure, [])
        while points and points[-1][0] >= step:  # a resumed fit repeats steps
            points.pop()
        points.append((int(step), float(value)))

    def need(self, n_bytes: float) -> None:
        """Refuse the fit, before it allocates, if it plainly needs more memory than there is."""
        require_memory(n_bytes, "This fit")

    def iterate(
        self,
        title: str,
        kind: type[State] | Any,
        start: Callable[[], State],
        advance: Callable[[State, int], State | None],
        steps: int | None = None,
        *,
        until: Callable[[State], bool] = lambda _: False,
    ) -> State:
        """Run one stage of a fit step by step, with a progress bar, going on from the checkpoint if it has this title.

        `advance(state, step)` changes the state or returns the next one, `steps` times or `until` it is finished. The
        state, whose type hint is `kind`, must be a record of all that later steps depend on.
        """
        saved = self.resume(title, tuple[int, kind])  # type: ignore[valid-type]
        step, state = saved or (0, start())
        with self.stage(title, steps) as progress:
            progress(step)
            while step != steps and not until(state):
                following = advance(state, step)
                step, state = step + 1, state if following is None else following
                self.keep(title, (step, state), done=step == steps or until(state))
                progress(1)
        return state

    def once(self, title: str, kind: type[State] | Any, work: Callable[[], State]) -> State:
        """Run a stage that has no steps, unless the checkpoint holds its result."""
        if (result := self.resume(title, kind)) is None:
            with self.stage(title):
                result = work()
            self.keep(title, result, done=True)
        return result

    def resume(self, stage: str, kind: type[State] | Any) -> State | None:
        """Return the state that `keep` last wrote for this stage, or None. `kind` is its type hint."""
        if self._checkpoint is None or stage not in self._checkpoint.trees:
            return None
        return restore(copy.deepcopy(self._checkpoint.trees[stage]), kind)

    def keep(self, stage: str, state: object, *, done: bool = False) -> None:
        """Offer a stage's whole state (a record, or a dict of arrays and scalars) to the checkpoint.

        Call it after every step: it writes only as often as is cheap, and always when the stage is `done`.
        """
        if self._checkpoint is not None and (done or self._checkpoint.is_due):
            try:
                self._checkpoint.write({stage: flatten(state), "$account": flatten(self.account)})
            except OSError as error:  # a full disk must not cost the work that the checkpoint is there to keep
                warn(f"The checkpoint could not be written ({error.strerror}), so the fit went on without it.")
                self._checkpoint = None
