"""What a watching person sees on stderr: progress bars, and a word about compilation."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from numba.core import event


def is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def bar(title: str, total: int | None, *, visible: bool) -> Iterator[Callable[[int], None]]:
    """Show a bar while the block runs, and yield the function that advances it by some steps."""
    if not visible:
        yield lambda steps: None
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = [progress.TextColumn("{task.description}", markup=False), progress.BarColumn()]
    columns += [progress.TaskProgressColumn(), progress.TimeElapsedColumn()]
    with progress.Progress(*columns, console=console, transient=console.is_terminal, redirect_stdout=False) as display:
        task = display.add_task(title, total=total)
        yield lambda steps: display.advance(task, steps)


class _CompileListener(event.Listener):  # type: ignore[misc]
    def on_start(self, _: Any) -> None:
        _say_compiling()

    def on_end(self, _: Any) -> None:
        pass


@cache
def _say_compiling() -> None:
    print("Compiling kernels for this processor. Later runs reuse them.", file=sys.stderr)


@contextmanager
def announcing_compilation() -> Iterator[None]:
    """Say so, once, if Numba has to compile while the block runs."""
    with event.install_listener("numba:compile", _CompileListener()):
        yield
