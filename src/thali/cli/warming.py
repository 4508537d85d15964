"""The command `warm`."""

import time
from typing import Annotated

from typer import Argument

from thali.cli.terminal import note


def warm(
    tasks: Annotated[
        list[str] | None, Argument(metavar="[TASK]...", help="events, baskets, ratings or links. By default, all.")
    ] = None,
) -> None:
    """Compile the kernels now, as when building an image, so that no first use waits."""
    from thali import warming

    start = time.perf_counter()
    folder = warming.warm(tasks or ())
    note(f"The kernels are ready after {time.perf_counter() - start:.1f} s, in {folder}")
