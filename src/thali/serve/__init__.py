"""`thali serve`: a model's queries over HTTP."""

import gc
import ipaddress
import os
import socket
import warnings
from collections.abc import Callable
from pathlib import Path

from thali.errors import DataWarning, InputError, import_extra
from thali.numerics.threads import one_blas_thread


def run(path: Path, host: str, port: int, say: Callable[[str], None]) -> None:
    """Serve until interrupted. The port opens only once the model is loaded and its kernels are warm."""
    uvicorn = import_extra("uvicorn", "serve")
    import_extra("fastapi", "serve")
    from thali.serve.app import create_app
    from thali.serve.watched import WatchedModel

    warnings.simplefilter("ignore", DataWarning)  # each response carries its own
    token = os.environ.get("THALI_TOKEN", "").strip() or None
    watched = WatchedModel(path, say)
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        listener.bind(address)
        listener.listen(2048)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}. Try another --host or --port.") from error
    if warning := exposure_warning(str(address[0]), token):
        say(warning)
    shown_host = f"[{host}]" if ":" in host else host
    say(f"Serving {path} at http://{shown_host}:{listener.getsockname()[1]}/ (API reference at /docs). Ctrl-C stops.")
    gc.freeze()  # or each full collection walks all that is loaded so far, while requests wait
    with listener, watched.watching(), one_blas_thread():
        config = uvicorn.Config(create_app(watched, token), log_level="warning", access_log=False)
        uvicorn.Server(config).run([listener])


def exposure_warning(address: str, token: str | None) -> str | None:
    if token or ipaddress.ip_address(address).is_loopback:
        return None
    return f"warning: anyone who can reach {address} can query this model. Set THALI_TOKEN to require a bearer token."
