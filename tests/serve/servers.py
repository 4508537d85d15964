"""The real command, on loopback."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import time

import httpx
import psutil

PATIENCE = 120  # seconds, for what should happen at once


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


class Server:
    def __init__(self, path, *flags, token="", events_token=""):
        self.path, self._out, self._err = path, path.with_suffix(".out"), path.with_suffix(".err")
        command = [sys.executable, "-m", "thali", "serve", path, "--port", "0", *flags]
        environment = os.environ | {
            "THALI_TOKEN": token,
            "THALI_EVENTS_TOKEN": events_token,
            "TMPDIR": str(path.parent),
        }
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(command, stdout=out, stderr=err, env=environment)
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def __enter__(self):
        while not (found := re.search(r"http://127.0.0.1:(\d+)", self.said)):
            assert self.process.poll() is None, self.said
            time.sleep(0.05)
        self.address, self.port = found[0], int(found[1])
        self.client = httpx.Client(base_url=self.address, headers=self._headers, timeout=PATIENCE, trust_env=False)
        return self

    def __exit__(self, *_):
        self.client.close()
        self.process.terminate()
        self.process.wait(PATIENCE)
        assert "Traceback" not in self.said

    def kill(self):
        """End it and its own children as a power cut would."""
        parent = psutil.Process(self.process.pid)
        for process in [parent, *parent.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait(PATIENCE)

    @property
    def said(self):
        return self._err.read_text(encoding="utf-8")

    @property
    def logged(self):
        return self._out.read_text(encoding="utf-8")

    def count(self, route, status):
        """Read how many requests ended in a status from /metrics."""
        line = rf'thali_requests_total{{route="{route}",status="{status}"}} (\S+)'
        return sum(map(float, re.findall(line, self.client.get("/metrics").text)))

    def begin(self, route, body, *, withheld=0):
        """Send a request, but for its last bytes, and return the open connection."""
        content = json.dumps(body).encode()
        headers = self._headers | {"Host": "localhost", "Content-Length": len(content)}
        head = f"POST {route} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        connection = socket.create_connection(("127.0.0.1", self.port), PATIENCE)
        connection.sendall(f"{head}\r\n".encode() + content[: len(content) - withheld])
        return connection
