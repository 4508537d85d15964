"""Limits on a connection. Uvicorn's settings bound neither httptools' headers nor the wait for them."""

import asyncio

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from thali.serve.options import BODY_SECONDS, HEAD_SECONDS, MOST_HEAD_BYTES
from thali.serve.refusals import refusal


class BoundedProtocol(HttpToolsProtocol):
    _head_bytes = 0  # since the last that belonged to a body, so that trailers and chunk extensions count too
    _head_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_awaiting_head()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        while data and not self.transport.is_closing():
            if (room := MOST_HEAD_BYTES - self._head_bytes) <= 0:
                return self._refuse_head()
            part, data = data[:room], data[room:]
            self._head_bytes += len(part)
            super().data_received(part)
        if self.cycle is None or self.cycle.response_complete:  # any byte stops uvicorn's own timer
            self._await_head()
        return None

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        self._stop_awaiting_head()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._watch_writing(None)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer is not None:
            self._write_timer.cancel()

    def _watch_writing(self, before: int | None) -> None:
        """Drop a client that has stopped reading, or its answer would be held for good."""
        if (unsent := self.transport.get_write_buffer_size()) == before:
            self.transport.abort()
        elif unsent:
            self._write_timer = self.loop.call_later(BODY_SECONDS, self._watch_writing, unsent)

    def _await_head(self) -> None:
        self._head_timer = self._head_timer or self.loop.call_later(HEAD_SECONDS, self.transport.close)

    def _stop_awaiting_head(self) -> None:
        if self._head_timer is not None:
            self._head_timer.cancel()
            self._head_timer = None

    def _refuse_head(self) -> None:
        response = refusal(431, ["header"], f"A request's headers can have up to {MOST_HEAD_BYTES:,} bytes.")
        headers = b"".join(b"%b: %b\r\n" % header for header in response.raw_headers)
        self.transport.write(STATUS_LINE[431] + headers + b"\r\n" + response.body)
        self.transport.close()
