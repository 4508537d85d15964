"""`thali serve`: a model's queries over HTTP."""

import ipaddress
import os
import socket
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from thali.errors import DataWarning, InputError, import_extra
from thali.serve.options import Options, Say


def run(path: Path, host: str, port: int, workers: int, options: Options, say: Say) -> None:
    """Serve until interrupted. The port opens only once the model is loaded and its kernels are warm."""
    for module in "uvicorn", "fastapi", "prometheus_client":
        import_extra(module, "serve")
    from thali.serve.server import Server
    from thali.serve.watched import POLL_SECONDS, Follower, Served
    from thali.serve.workers import Pool

    def listen() -> None:
        with _on_address(host, port):
            listener.listen(2048)
        address, bound_port = listener.getsockname()[:2]
        if warning := exposure_warning(address, options.token):
            say(warning)
        shown_host = f"[{host}]" if ":" in host else host
        say(f"Serving {path} at http://{shown_host}:{bound_port}/ (API reference at /docs). Ctrl-C stops.")

    warnings.simplefilter("ignore", DataWarning)  # each response carries its own
    with _bound(host, port) as listener:
        if workers == 1:
            follower = Follower(path, served := Served(), say)
            server = Server(served, options)
            listen()
            with follower.in_background():
                server.answer_on(listener)
            return
        with Pool(workers, listener, options, say) as pool:
            follower = Follower(path, pool, say)
            listen()
            while True:
                time.sleep(POLL_SECONDS)
                pool.replace_the_dead()
                follower.refresh()


def _bound(host: str, port: int) -> socket.socket:
    with _on_address(host, port):
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        listener.bind(address)
        return listener


@contextmanager
def _on_address(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}. Try another --host or --port.") from error


def exposure_warning(address: str, token: str | None) -> str | None:
    if token or ipaddress.ip_address(address).is_loopback:
        return None
    return f"warning: anyone who can reach {address} can query this model. Set THALI_TOKEN to require a bearer token."
