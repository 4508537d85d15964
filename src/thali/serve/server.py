"""Running the application in this process, and ending in time."""

import asyncio
import gc
import logging
import os
import socket
import sys
import threading
from types import FrameType

import uvicorn

from thali.numerics.threads import one_blas_thread
from thali.serve.app import create_app
from thali.serve.connections import BoundedProtocol
from thali.serve.metrics import ACCESS_LOG, Counts
from thali.serve.options import EXIT_SECONDS, GRACE_SECONDS, IDLE_SECONDS, Options
from thali.serve.source import Source


class Server(uvicorn.Server):
    def __init__(self, source: Source, options: Options, counts: Counts | None = None) -> None:
        config = uvicorn.Config(
            create_app(source, options, counts),
            http=BoundedProtocol,
            workers=options.workers,  # on Windows, several get the kind of event loop that can share a socket
            timeout_keep_alive=IDLE_SECONDS,
            lifespan="off",
            ws="none",
            log_level="warning",
            access_log=False,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        super().__init__(config)
        if options.access_log:
            handler = logging.StreamHandler(sys.stdout)
            handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
            ACCESS_LOG.addHandler(handler)
            ACCESS_LOG.setLevel(logging.INFO)

    def answer_on(self, listener: socket.socket) -> None:
        sys.setswitchinterval(0.001)  # beside a long query, a short one waits this long each time it gives up the GIL
        gc.freeze()  # or each full collection walks all that is loaded so far, while requests wait
        with one_blas_thread():
            self.run([listener])

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # Python waits for its threads at exit, and one may be in a long step that nothing can cancel.
        last_resort = threading.Timer(EXIT_SECONDS, os._exit, [128 + sig])
        last_resort.daemon = True
        last_resort.start()
        super().handle_exit(sig, frame)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        if cancelled := self.server_state.tasks:
            await asyncio.wait(cancelled, timeout=0.5)  # so that they can tell their clients
