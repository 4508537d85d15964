"""`thali serve`: a model's queries over HTTP."""

import ipaddress
import os
import socket
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from thali.errors import DataWarning, InputError, import_extra
from thali.serve.options import Options, Say, StoreOptions


def run(path: Path, options: Options, say: Say) -> None:
    """Serve a model file, and each good one that takes its place, until interrupted."""
    with _opening(path, options, say) as (listener, options, listen):
        from thali.serve.server import Server
        from thali.serve.watched import POLL_SECONDS, Follower, Served
        from thali.serve.workers import Pool, SharedFile, call

        if options.workers == 1:
            follower = Follower(path, served := Served(), say)
            server = Server(served, options)
            listen()
            with follower.in_background():
                return server.answer_on(listener)
        pool = Pool(partial(Served, memory_map=True), listener, options, say)
        with closing(SharedFile(pool)) as shared, pool:
            follower = Follower(path, shared, say)
            call(pool.workers, "start")
            listen()
            while True:
                time.sleep(POLL_SECONDS)
                pool.replace_the_dead(shared.catch_up)
                follower.refresh()


def run_with_store(
    path: Path,
    options: Options,
    store: StoreOptions,
    say: Say,
    beside: Callable[[Any], AbstractContextManager[Any]] = nullcontext,
) -> None:
    """Serve a live model until interrupted. With one worker, `beside(live)` is entered meanwhile."""
    with _opening(path, options, say) as (listener, options, listen):
        from thali.serve.server import Server
        from thali.serve.stored import Stored
        from thali.serve.watched import POLL_SECONDS
        from thali.serve.workers import Pool, call

        if options.workers == 1:
            with closing(Stored()) as stored:
                stored.open(path, store, say)
                server = Server(stored, options)
                listen()
                with beside(stored.live):
                    return server.answer_on(listener)
        unforced = replace(store, force=False)  # --force speaks only of the file that is there at the start
        with Pool(Stored, listener, options, say) as pool:
            call(pool.workers[:1], "open", path, store, say)
            call(pool.workers[1:], "open", path, unforced, say)
            call(pool.workers, "start")
            listen()
            while True:
                time.sleep(POLL_SECONDS)
                pool.replace_the_dead(lambda new: call(new, "open", path, unforced, say))


@contextmanager
def _opening(path: Path, options: Options, say: Say) -> Iterator[tuple[socket.socket, Options, Callable[[], None]]]:
    """Claim the address, and yield the call that opens the port. Make it once the model is loaded and warm."""
    for module in "uvicorn", "httptools", "fastapi", "prometheus_client":
        import_extra(module, "serve")
    warnings.simplefilter("ignore", DataWarning)  # each response carries its own
    with _on_address(options):
        family, kind, protocol, _, address = socket.getaddrinfo(options.host, options.port, type=socket.SOCK_STREAM)[0]
    check_exposure(str(address[0]), options)
    name = f"[{options.host}]" if ":" in options.host else options.host
    if ipaddress.ip_address(address[0]).is_loopback and not options.token:
        options = replace(options, hosts=(*options.hosts, name.lower()))  # loopback has many names

    def listen() -> None:
        with _on_address(options):
            listener.listen(2048)
        say(f"Serving {path} at http://{name}:{listener.getsockname()[1]}/ (API reference at /docs). Ctrl-C stops.")

    with socket.socket(family, kind, protocol) as listener:
        with _on_address(options):
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
            listener.bind(address)
        yield listener, options, listen


@contextmanager
def _on_address(options: Options) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"Cannot listen on {options.host}:{options.port}: {error.strerror}."
        raise InputError(f"{problem} Try another --host or --port.") from error


def check_exposure(address: str, options: Options) -> None:
    """Refuse to start a server that would show its users' histories to whoever asks."""
    if options.events_token and options.token in (None, options.events_token):
        raise InputError(
            "THALI_EVENTS_TOKEN may stand in web pages, so THALI_TOKEN must be set too, to another secret."
        )
    if not (options.token or options.no_token or ipaddress.ip_address(address).is_loopback):
        raise InputError(
            f"Anyone who can reach {address} could read this model's users and their histories. Set THALI_TOKEN to "
            "require a bearer token. If something else guards the server, give --no-token and --allow-host NAME."
        )
