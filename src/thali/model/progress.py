"""What a watching person sees on stderr: progress bars, for work and for compilation."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from numba.core import event

from thali.numerics import ahead
from thali.numerics.kernel_cache import COMPILING

_BAR_WIDTH = 40
_REDRAW_SECONDS = 0.2


def _in_notebook() -> bool:
    return "ipykernel" in sys.modules


def is_watched() -> bool:
    return _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def bar(title: str, total: int | None, *, visible: bool) -> Iterator[Callable[[int], None]]:
    """Show a bar while the block runs, and yield the function that advances it by some steps."""
    if not visible:
        yield lambda steps: None
        return
    with (_plain_bar if _in_notebook() else _terminal_bar)(title, total) as advance:
        yield advance


class _Display:
    """The terminal's one live area, which bars share while any is open."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._progress: Any = None

    @contextmanager
    def bar(self, title: str, total: int | None) -> Iterator[Callable[[int], None]]:
        with self._lock:
            progress = self._progress = self._progress or _new_progress()
            task = progress.add_task(title, total=total)
            progress.start()
        try:
            yield lambda steps: progress.advance(task, steps)
        finally:
            with self._lock:
                if len(progress.tasks) > 1:
                    progress.remove_task(task)
                else:
                    progress.stop()
                    self._progress = None


def _new_progress() -> Any:
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True, force_jupyter=False)
    columns = [progress.TextColumn("{task.description}", markup=False), progress.BarColumn()]
    columns += [progress.TaskProgressColumn(), progress.TimeElapsedColumn()]
    return progress.Progress(*columns, console=console, transient=console.is_terminal, redirect_stdout=False)


_terminal_bar = _Display().bar


@contextmanager
def _plain_bar(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """One line of text, redrawn after a carriage return. In a notebook, Rich's bar would need ipywidgets."""
    done, started, drawn = 0, time.monotonic(), time.monotonic()

    def draw(end: str = "") -> None:
        share = min(done / total, 1) if total else 0
        gauge = f" {'━' * round(share * _BAR_WIDTH):·<{_BAR_WIDTH}} {share:4.0%}" if total else ""
        print(f"\r{title}{gauge} {time.monotonic() - started:.0f} s", end=end, file=sys.stderr, flush=True)

    def advance(steps: int) -> None:
        nonlocal done, drawn
        done += steps
        if time.monotonic() - drawn > _REDRAW_SECONDS:
            drawn = time.monotonic()
            draw()

    draw()
    try:
        yield advance
    finally:
        draw("\n")


class _CompileListener(event.Listener):  # type: ignore[misc]
    """Shows a bar while a kernel compiles. Numba compiles in one thread at a time, and nests what a kernel calls."""

    def __init__(self) -> None:
        self.blocks: list[int] = []  # for each open block of `announcing_compilation`, the kernels that it expects
        self._depth, self._done, self._bar = 0, 0, ExitStack()

    def on_start(self, _: Any) -> None:
        self._depth += 1
        if self._depth == 1 and (expected := list(self.blocks)):
            if not self._done:
                print("Compiling kernels for this processor. Later runs reuse them.", file=sys.stderr)
            if is_watched() and not _in_notebook():
                total = max(expected) if max(expected) > self._done else None
                self._bar.enter_context(_terminal_bar(f"Compiling kernel {self._done + 1}", total))(self._done)
            self._done += 1

    def on_end(self, _: Any) -> None:
        self._depth = max(self._depth - 1, 0)  # another thread may have been compiling when this began to listen
        if not self._depth:
            self._bar.close()


_LISTENER = _CompileListener()
event.register(COMPILING, _LISTENER)


@contextmanager
def announcing_compilation(expected: int = 0) -> Iterator[None]:
    """Say so, and show a bar, if kernels have to be compiled while the block runs. Blocks may nest and overlap."""
    _LISTENER.blocks.append(expected)
    try:
        yield
    finally:
        _LISTENER.blocks.remove(expected)


@contextmanager
def compiling_for(tasks: Sequence[str], n_jobs: int | None = None) -> Iterator[None]:
    """For a command that fits these tasks: compile on spare cores too, and show how much is left."""
    with announcing_compilation(len(ahead.listed(tasks))), ahead.compiling_ahead(tasks, n_jobs):
        yield
