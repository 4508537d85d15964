"""Long work on models, in a process of its own: its memory goes when it ends, and it never holds the server's GIL."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NamedTuple

import psutil

from thali.live.database import Database
from thali.live.kept import KeptModels
from thali.live.lease import RENEWAL_SECONDS
from thali.live.refit import Succession


class Job(NamedTuple):
    task: Literal["refit", "file", "set aside", "scrub"]
    holder: str = ""
    force: bool = False

    def do(self, kept: KeptModels, database: Database) -> None:
        if self.task == "scrub":
            kept.scrub()
            return
        succession = Succession(kept, database, self.holder, force=self.force)
        if self.task == "refit":
            succession.refit()
        else:
            succession.take(kept.path if self.task == "file" else kept.set_aside)

    def run(self, kept: KeptModels, database: Database, renew: Callable[[], None], stop: threading.Event) -> str | None:
        """Do it in a new process, which ends with this one or at `stop`. Return why it failed, if it did."""
        with subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import main; main()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},  # so that it finds this very thali
            process_group=0,  # Ctrl-C is for the parent to handle
        ) as process:
            assert process.stdin and process.stdout
            try:
                with suppress(BrokenPipeError):  # not in the arguments, where anyone could read the password
                    print(json.dumps([str(kept.path), database.url, *self]), file=process.stdin, flush=True)
                waits = 0
                while process.poll() is None and not stop.wait(0.05):
                    if (waits := waits + 1) % (20 * RENEWAL_SECONDS) == 0:
                        renew()
            finally:
                process.kill()
            if process.wait() == 0:
                return None
            if stop.is_set():
                return "it was stopped"
            return process.stdout.read() or f"its process ended with status {process.returncode}"


def _end_with_parent() -> None:
    while os.read(sys.stdin.fileno(), 1):  # past Python's buffer, whose lock this thread would hold at exit
        pass
    os._exit(1)


def main() -> None:
    path, url, *job = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(psutil.Error):  # requests come first
        psutil.Process().nice(psutil.BELOW_NORMAL_PRIORITY_CLASS if os.name == "nt" else os.nice(0) + 5)
    try:
        database = Database(url)
        Job(*job).do(KeptModels(path, database), database)
    except (ValueError, OSError, MemoryError) as error:
        print((str(error) or type(error).__name__).rstrip(".")[:2000], end="")
        sys.exit(1)
