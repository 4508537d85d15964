"""What a watching person sees on stderr: progress bars, and a word about compilation."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from numba.core import event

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


@contextmanager
def _terminal_bar(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True, force_jupyter=False)
    columns = [progress.TextColumn("{task.description}", markup=False), progress.BarColumn()]
    columns += [progress.TaskProgressColumn(), progress.TimeElapsedColumn()]
    with progress.Progress(*columns, console=console, transient=console.is_terminal, redirect_stdout=False) as display:
        task = display.add_task(title, total=total)
        yield lambda steps: display.advance(task, steps)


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
