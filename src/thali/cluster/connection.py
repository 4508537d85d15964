"""A connection to Ray, and running a function on it."""

import copy
import logging
import os
import shutil
import site
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

from thali.errors import InputError, import_extra, shown
from thali.numerics.threads import usable_cores


class Cluster:
    """Runs functions as Ray tasks. Ray retries a task whose worker died, and recomputes results that were lost."""

    def __init__(self, ray: Any) -> None:
        self.ray = ray
        self._task = ray.remote(max_retries=10)(_call)

    @property
    def cores(self) -> int:
        return max(int(self.ray.cluster_resources().get("CPU", 1)), 1)

    def submit(self, function: Callable[..., Any], *arguments: Any, results: int = 1) -> Any:
        """Start one task, and return a reference to each result. References among the arguments arrive as values."""
        return self._task.options(num_returns=results, scheduling_strategy="SPREAD").remote(function, *arguments)

    def get(self, references: Any) -> Any:
        """Wait for results, and return writable copies. A task's InputError is raised as itself."""
        try:
            return copy.deepcopy(self.ray.get(references))
        except self.ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, InputError):
                raise error.cause from None
            raise

    def map(self, function: Callable[..., Any], tasks: Iterable[Any], *shared: Any) -> list[Any]:
        """Return `function(task, *shared)` for each task, in order. Shared values are sent to each machine once."""
        references = [self.ray.put(value) for value in shared]
        return self.get([self.submit(function, task, *references) for task in tasks])


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    # The object store's arrays are read-only, for which every kernel would be compiled a second time.
    return function(*copy.deepcopy(arguments))


@contextmanager
def connect(cluster: str) -> Iterator[Cluster]:
    """Join Ray for the length of the block: "local" starts it on this machine, and anything else is its address.

    A connection that the program has already made is used as it is, and left open.
    """
    if not isinstance(cluster, str) or not cluster:
        raise InputError(f"cluster must be 'local' or a Ray address such as 'host:6379', but got {shown(cluster)}.")
    ray = import_extra("ray", "cluster")
    with ExitStack() as stack:
        if not ray.is_initialized():
            options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
            stack.callback(ray.shutdown)
            if cluster == "local":
                with loopback_only():
                    ray.init("local", num_cpus=usable_cores(), include_dashboard=False, **options)
            else:
                try:
                    ray.init(cluster, **options)
                except (OSError, ValueError, RuntimeError) as error:
                    raise InputError(f"Cannot join a Ray cluster at {shown(cluster)}: {error}") from error
        yield Cluster(ray)


@cache
def _ray_home() -> tempfile.TemporaryDirectory[str]:
    home = tempfile.TemporaryDirectory(prefix="thali-ray-")
    Path(home.name, "ray_bootstrap_config.yaml").write_text("{}")
    return home


@contextmanager
def loopback_only() -> Iterator[None]:
    """Keep the Ray processes that start in this block off the network.

    Even with usage reporting off, Ray's head asks the cloud providers' metadata services where it runs, unless its
    home folder holds a launch configuration. So it gets a home of its own, with an empty one.
    """
    home = os.path.expanduser("~")  # noqa: PTH111  # unlike Path.home(), it copes with having none
    _copy_token(home, _ray_home().name)
    environment = {
        "HOME": _ray_home().name,
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path(home, ".cache")),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    # Ray has already read that last switch, which stops it from swapping 127.0.0.1 for an outside address.
    with patch.dict(os.environ, environment), patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False):
        yield
    _copy_token(_ray_home().name, home)


def _copy_token(home: str, other: str) -> None:
    """A process holds one token for all its clusters, so both homes must have the same."""
    if not Path(other, ".ray", "auth_token").exists():
        with suppress(OSError):
            Path(other, ".ray").mkdir(0o700, exist_ok=True)
            shutil.copy2(Path(home, ".ray", "auth_token"), Path(other, ".ray"))
