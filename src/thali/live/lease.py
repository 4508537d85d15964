"""The right to change the current model, which one process of all the machines holds at a time."""

import secrets
import socket
import time
from contextlib import suppress
from typing import Any

import psutil

from thali.live.database import Database
from thali.live.errors import ConflictError, StoreError

_TERM_SECONDS = 60
RENEWAL_SECONDS = 10


def _process(pid: int | None = None) -> str:
    process = psutil.Process(pid)
    return f"{process.pid}/{process.create_time():.0f}" if process.status() != psutil.STATUS_ZOMBIE else ""


def is_held(head: Any) -> bool:
    """A lease lapses with its term or, where this machine can see that, with its holder."""
    if head.lease_holder is None or head.lease_until < time.time():
        return False
    _, process, host = head.lease_holder.split(" ", 2)
    if host != socket.gethostname():
        return True
    try:
        return _process(int(process.partition("/")[0])) == process
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)


class Lease:
    """Losing it unawares does no harm: the transaction that publishes a model checks the holder."""

    def __init__(self, database: Database) -> None:
        self._database, self.holder = database, f"{secrets.token_hex(8)} {_process()} {socket.gethostname()}"
        with database.writing() as writer:
            if is_held(writer.head):
                raise ConflictError("A refit is running. Try again when it has ended.")
            writer.changed |= {"lease_holder": self.holder, "lease_until": writer.now + _TERM_SECONDS}

    def renew(self) -> None:
        self._set(lease_until=time.time() + _TERM_SECONDS)

    def release(self) -> None:
        self._set(lease_holder=None)

    def _set(self, **values: Any) -> None:
        with suppress(StoreError), self._database.writing() as writer:
            if writer.head.lease_holder == self.holder:
                writer.changed |= values
