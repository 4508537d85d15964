"""A connection to Ray, and running a function on it."""

import copy
import logging
import os
import shutil
import signal
import site
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

from thali.errors import InputError, import_extra, shown
from thali.numerics.threads import usable_cores

_CHANGING_SETTINGS = threading.RLock()
_TOKEN = Path(".ray", "auth_token")  # in the home folder, where Ray makes one if there is none


class Cluster:
    """Runs functions as Ray tasks. Ray retries a task whose worker died, and recomputes results that were lost."""

    def __init__(self, ray: Any) -> None:
        self.ray = ray
        self._task = ray.remote(max_retries=10)(_call)

    @property
    def cores(self) -> int:
        return max(int(self.ray.cluster_resources().get("CPU", 1)), 1)

    def submit(self, function: Callable[..., Any], *arguments: Any, results: int = 1, near: bool = False) -> Any:
        """Start one task, and return a reference to each result. References among the arguments arrive as values.

        Tasks go to the machines in turn. One that is to be `near` its arguments goes where most of them are, if it can.
        """
        strategy = "DEFAULT" if near else "SPREAD"
        return self._task.options(num_returns=results, scheduling_strategy=strategy).remote(function, *arguments)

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
            _start(ray, cluster, stack)
        yield Cluster(ray)


def _start(ray: Any, cluster: str, stack: ExitStack) -> None:
    is_local = cluster == "local"
    options = {"num_cpus": usable_cores(), "include_dashboard": False} if is_local else {}
    # Under `uv run`, Ray would upload the working folder, data and all, to build an environment that workers have.
    uv_switch = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"
    sessions: list[Path] = []
    stack.callback(_stop, ray, sessions)
    try:
        with (
            loopback_only() if is_local else nullcontext(),
            _overriding(_ray_settings(), {} if uv_switch in os.environ else {uv_switch: False}),
            _keeping_sigterm_handler(),
        ):
            context = ray.init(cluster, logging_level=logging.ERROR, log_to_driver=False, **options)
    except Exception as error:  # some of Ray's failures are of no narrower class
        failure = "start Ray on this machine" if is_local else f"join a Ray cluster at {shown(cluster)}"
        raise InputError(f"Cannot {failure}: {error}") from error
    if is_local:
        sessions.append(Path(context.address_info["session_dir"]))
        _keep_token_for_children()


def _stop(ray: Any, sessions: list[Path]) -> None:
    """Leave Ray, and remove the logs and spilled data of any sessions that were started here."""
    with _keeping_sigterm_handler():
        ray.shutdown()
    for session in sessions:
        shutil.rmtree(session, ignore_errors=True)
        if not (latest := session.with_name("session_latest")).exists():  # a link that now leads nowhere
            with suppress(OSError):
                latest.unlink()


@contextmanager
def _keeping_sigterm_handler() -> Iterator[None]:
    """Ray replaces the program's handler when it starts, and resets it, unknown to Python, when it stops."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def loopback_only() -> Iterator[None]:
    """Keep the Ray processes that start in this block off the network.

    Even with usage reporting off, Ray's head asks the cloud providers' metadata services where it runs, unless its
    home folder holds a launch configuration. So it gets a home of its own, with an empty one.
    """
    with _CHANGING_SETTINGS:
        home, ray_home = os.path.expanduser("~"), _ray_home().name  # noqa: PTH111  # Path.home() fails with no home
        Path(ray_home, "ray_bootstrap_config.yaml").write_text("{}")  # each time, as temporary files get cleared away
        if os.access(token := Path(home, _TOKEN), os.R_OK):
            Path(ray_home, _TOKEN).parent.mkdir(0o700, exist_ok=True)
            shutil.copy2(token, Path(ray_home, _TOKEN))
        environment = {
            "HOME": ray_home,
            "USERPROFILE": ray_home,  # the home on Windows
            "PYTHONUSERBASE": site.getuserbase(),
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path(home, ".cache")),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray swaps 127.0.0.1 for an outside address
        }
        # This process has already read that last variable into a setting.
        if "ENABLE_RAY_CLUSTER" not in _ray_settings():
            raise InputError("thali cannot keep this release of Ray off the network. Start Ray, and give its address.")
        with _overriding(_ray_settings(), {"ENABLE_RAY_CLUSTER": False}), _overriding(os.environ, environment):
            yield


@cache
def _ray_home() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="thali-ray-")


def _ray_settings() -> dict[str, Any]:
    """What Ray read from the environment when it was imported."""
    return vars(import_extra("ray._private.ray_constants", "cluster"))


@contextmanager
def _overriding(settings: MutableMapping[str, Any], changes: dict[str, Any]) -> Iterator[None]:
    with _CHANGING_SETTINGS:
        before = {name: settings[name] for name in changes if name in settings}
        settings.update(changes)
        try:
            yield
        finally:
            for name in changes.keys() - before.keys():
                settings.pop(name, None)
            settings.update(before)


def _keep_token_for_children() -> None:
    """A process reads Ray's token once. If it was made for us, a Ray that the program starts later needs the same."""
    made, own = Path(_ray_home().name, _TOKEN), Path(os.path.expanduser("~"), _TOKEN)  # noqa: PTH111
    if made.exists() and not os.access(own, os.R_OK):
        os.environ.setdefault("RAY_AUTH_TOKEN", made.read_text().strip())
