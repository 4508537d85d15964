"""The `thali` command. It parses, calls and prints; NumPy, Polars and Numba load only inside a command."""

import atexit
import gc
import os
import signal
import sys
import warnings
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

import thali
from thali.cli import demo, figures, fitting, lists, serving, tools, updating, warming
from thali.cli.flags import as_flag
from thali.cli.options import expanded
from thali.cli.passwords import masked
from thali.cli.terminal import note
from thali.errors import OPTION_SPELLING, DataWarning, InputError, MissingExtraError

_STYLE: dict[str, Any] = {
    "no_args_is_help": True,
    "add_completion": False,
    "rich_markup_mode": None,
    "pretty_exceptions_enable": False,
}


class _LearningFirst(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(dict.fromkeys(["demo", "fit", "evaluate", *self.commands]))


app = typer.Typer(cls=_LearningFirst, context_settings={"help_option_names": ["-h", "--help"]}, **_STYLE)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"thali {thali.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Learn recommendations from the file that you already have: events, baskets, ratings or links.

    Start with `thali demo`. Results go to stdout, as a table on a terminal and as CSV in a pipe; notes go to stderr.
    """


for _name, _help, _commands in fitting.GROUPS:
    _group = typer.Typer(help=_help, **_STYLE)
    for _task, _command in _commands.items():
        _group.command(_task)(expanded(_command))
    app.add_typer(_group, name=_name)
for _command in (
    *(demo.demo, tools.info, *lists.COMMANDS, *figures.COMMANDS),
    *(updating.update, updating.forget, tools.embed, tools.summarize, tools.report),
    *(serving.serve, serving.refit, serving.rollback, serving.experiment, warming.warm),
):
    app.command()(expanded(_command))


def _fail(message: object, status: int = 1) -> NoReturn:
    note(f"error: {message}")
    sys.exit(status)


def _skip_last_sweep() -> None:
    if "torch" not in sys.modules:  # which would report all that was not swept as leaks
        gc.freeze()


def main() -> None:
    # Imports leave many objects and no garbage. Sweeping them, then again at exit, is a fifth of a query's time.
    gc.set_threshold(200_000)
    atexit.register(_skip_last_sweep)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that a half-written file is cleared away
    warnings.simplefilter("always", DataWarning)
    warnings.showwarning = lambda message, *_, **__: note(f"note: {message}", once=True)
    spelling = OPTION_SPELLING.set(as_flag)
    try:
        app(list(map(masked, sys.argv[1:])), prog_name="thali", windows_expand_args=False)  # an id may hold * or ?
    except (InputError, MissingExtraError) as error:
        _fail(error)
    except MemoryError:
        _fail("There is not enough memory for this. Use less data, a larger machine or a cluster.")
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # else Python's last flush fails again
        _fail(f"{error.strerror or error}" + (f": {error.filename}" if error.filename else "") + ".")
    finally:
        OPTION_SPELLING.reset(spelling)
