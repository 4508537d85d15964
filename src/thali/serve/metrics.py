"""What the server tells its operators: Prometheus metrics, and the access log."""

import logging
import multiprocessing
import time
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime
from typing import Any
from urllib.parse import quote

import numpy as np
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

ACCESS_LOG = logging.getLogger("thali.access")
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
# A route's row of counts holds the buckets of its times, then their sum, then each status at its own number.
_SECONDS, _FIRST_STATUS, _WIDTH = len(_BUCKETS) + 1, 100, 600
_MOST_ROUTES = 64


class Counts:
    """Each worker's counts of requests, in memory that all share, so that any can report for all.

    Prometheus' own way keeps them in temporary files, which the system may clear away.
    """

    worker = 0  # whose counts this process adds to

    def __init__(self, workers: int = 1) -> None:
        self._cells = multiprocessing.get_context("spawn").RawArray("d", workers * _MOST_ROUTES * _WIDTH)

    def add(self, route: int, status: int, seconds: float) -> None:
        row = (self.worker * _MOST_ROUTES + route) * _WIDTH
        self._cells[row + bisect_left(_BUCKETS, seconds)] += 1
        self._cells[row + _SECONDS] += seconds
        self._cells[row + status] += 1

    def metrics(self, routes: Iterable[str]) -> Iterator[Metric]:
        requests = CounterMetricFamily("thali_requests", "Requests answered.", labels=["route", "status"])
        times = HistogramMetricFamily("thali_request_seconds", "Time to answer.", labels=["route"])
        totals = np.frombuffer(self._cells).reshape(-1, _MOST_ROUTES, _WIDTH).sum(axis=0)
        for route, row in zip(routes, totals, strict=False):
            for status in _FIRST_STATUS + np.flatnonzero(row[_FIRST_STATUS:]):
                requests.add_metric([route, str(status)], row[status])
            if row.any():
                buckets = zip([*map(str, _BUCKETS), "+Inf"], row[:_SECONDS].cumsum(), strict=True)
                times.add_metric([route], list(buckets), row[_SECONDS])
        yield from (requests, times)


class Metrics:
    """The counts of requests by route, and a `source`'s other metrics. Paths that are no route share one label."""

    def __init__(self, counts: Counts, source: Callable[[], Iterable[Metric]]) -> None:
        self._counts, self._source = counts, source
        self._routes = {"other": 0}

    def name_routes(self, paths: Collection[str]) -> None:
        self._routes = {route: number for number, route in enumerate(["other", *sorted(paths)])}
        assert len(self._routes) <= _MOST_ROUTES

    def count(self, path: str, status: int, seconds: float) -> None:
        self._counts.add(self._routes.get(path, 0), status, seconds)

    def collect(self) -> Iterator[Metric]:
        yield from self._counts.metrics(self._routes)
        yield from self._source()

    def response(self, accept: str) -> Response:
        """Answer in the format that the scraper asks for."""
        encode, content_type = choose_encoder(accept)
        return Response(encode(self), media_type=content_type)


def model_metrics(state: dict[str, Any]) -> Iterator[Metric]:
    yield GaugeMetricFamily("thali_model_generation", "Models taken up.", state["generation"])
    yield GaugeMetricFamily("thali_model_problem", "1 if the latest model was refused.", int(bool(state["problem"])))
    if state["fitted_at"]:
        seconds = datetime.fromisoformat(state["fitted_at"]).timestamp()
        yield GaugeMetricFamily("thali_model_fitted_timestamp_seconds", "When the model was fitted.", seconds)


class Metered:
    """Counts and times each request."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, status = time.perf_counter(), 500

        async def sending(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, sending)
        finally:
            seconds, path = time.perf_counter() - start, scope["path"]
            self._metrics.count(scope["route"].path if "route" in scope else path, status, seconds)
            if ACCESS_LOG.handlers:  # the query string is left out, as the body is: both hold users' ids, or a token
                client = quote((scope.get("client") or "-")[0], ":")  # behind a local proxy, its X-Forwarded-For
                ACCESS_LOG.info("%s %s %s %d %.1fms", client, scope["method"], quote(path), status, 1000 * seconds)
