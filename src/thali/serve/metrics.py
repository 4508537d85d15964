"""What the server tells its operators: Prometheus metrics, and the access log."""

import logging
import os
import time
from collections.abc import Collection, Iterator
from datetime import datetime
from urllib.parse import quote

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from thali.serve.watched import Served

ACCESS_LOG = logging.getLogger("thali.access")
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Metrics:
    def __init__(self, served: Served) -> None:
        self._served, self._registry = served, CollectorRegistry()
        self._registry.register(self)
        own: CollectorRegistry | None = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:  # where each worker counts, so that any can report for all
            own = None
            MultiProcessCollector(self._registry)
        self.requests = Counter("thali_requests", "Requests answered.", ["route", "status"], registry=own)
        self.seconds = Histogram("thali_request_seconds", "Time to answer.", ["route"], buckets=_BUCKETS, registry=own)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        served = self._served
        yield GaugeMetricFamily("thali_model_generation", "Model files taken up.", served.generation)
        yield GaugeMetricFamily("thali_model_problem", "1 if the file on disk was refused.", int(bool(served.problem)))
        if fitted_at := served.model._account.fitted_at:
            seconds = datetime.fromisoformat(fitted_at).timestamp()
            yield GaugeMetricFamily("thali_model_fitted_timestamp_seconds", "When the model was fitted.", seconds)

    def text(self) -> bytes:
        return generate_latest(self._registry)


class Metered:
    """Counts and times each request. Paths that are no route share one label, so that labels stay few."""

    def __init__(self, app: ASGIApp, metrics: Metrics, paths: Collection[str]) -> None:
        self._app, self._metrics, self._paths = app, metrics, paths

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
            route = path if path in self._paths else "other"
            self._metrics.requests.labels(route, status).inc()
            self._metrics.seconds.labels(route).observe(seconds)
            if ACCESS_LOG.handlers:  # the query string is left out, as the body is: both hold users' ids
                client = quote((scope.get("client") or "-")[0], ":")  # behind a local proxy, its X-Forwarded-For
                ACCESS_LOG.info("%s %s %s %d %.1fms", client, scope["method"], quote(path), status, 1000 * seconds)
