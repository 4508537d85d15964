"""A model with a store, as the server sees it. Each worker has its own: the store keeps them in step."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from prometheus_client.core import GaugeMetricFamily, Metric

from thali.errors import InputError, collect_notes
from thali.live import Live, StoreError
from thali.model.base import Model
from thali.serve.metrics import model_metrics
from thali.serve.options import Say, StoreOptions
from thali.serve.sharing import Batch
from thali.serve.source import Source
from thali.serve.warming import warm_up

_LIST_FIGURES = {
    "lists": "Lists served",
    "shown": "Items shown",
    "clicks": "Clicks credited",
    "orders": "Orders credited",
    "value": "Money credited",
    "click_rate": "Clicks for each item shown",
    "order_rate": "Orders for each item shown",
}
_COVERAGE = {
    "share": "The share of the catalogue that was shown",
    "new_share": "The share of new items that was shown",
}
_VARIANT_FIGURES = {
    "users": "Users",
    "lists": "Lists served",
    "clicks": "Clicks",
    "conversions": "Users with a goal event after their first list",
    "value_per_user": "Money for each user",
    "lift": "The ratio to the first variant, less one",
    "low": "The lower end of the lift's interval",
    "high": "The upper end of the lift's interval",
}


def _warm_up(model: Any) -> None:
    """The first request after an event meets the kernels of updates, and of a model that has been updated."""
    with suppress(InputError), collect_notes(quiet=True):
        user, item = (model._ids[role].ids[0] for role in ("users", "items"))
        model.updated([{"user": user, "item": item}]).recommend(user)
    warm_up(model)


class Stored(Source):
    live: Live

    def open(self, path: Path, options: StoreOptions, say: Say) -> None:
        self.live = Live(path, **asdict(options), prepare=_warm_up, say=say)

    def close(self) -> None:
        if self.live is not None:
            self.live.close()

    @property
    def model(self) -> Model[Any]:
        return self.live.last_model

    def catch_up(self) -> None:
        self.live._follower.current()

    def ask(
        self, query: str, arguments: dict[str, Any], logging: dict[str, Any], batch: Batch | None
    ) -> tuple[Any, dict[str, Any]]:
        view, ready = self.live._follower.view, None if batch is None else batch.list_for
        answer = self.live._answerer.ask(view, query, (), arguments, **logging, ready=ready)
        beside = {"list": answer.list, "variant": answer.variant}
        return answer.results, {name: value for name, value in beside.items() if value is not None}

    def state(self) -> dict[str, Any]:
        self.catch_up()  # so that the last date is that of the latest event
        state = self.live.state()
        return state | {"status": "ok" if state["store"] == "ok" else "degraded"}

    def metrics(self) -> Iterator[Metric]:
        state = self.live.state()
        yield from model_metrics(state)
        yield GaugeMetricFamily("thali_store_up", "1 if the store answers.", int(state["store"] == "ok"))
        with suppress(StoreError):
            yield from _dashboard_metrics(self.live.dashboard("24h"))


def _dashboard_metrics(figures: dict[str, Any]) -> Iterator[Metric]:
    """Give the dashboard's figures for the last day. They are gauges, since that day moves."""
    day = ", in the last 24 hours."
    yield _gauge("events", f"Events stored{day}", figures["events"], "total", "kind")
    for name, words in _LIST_FIGURES.items():
        yield _gauge(f"list_{name}", words + day, figures["lists"], name, "list")
        if name not in ("lists", "value"):
            yield _gauge(f"slot_{name}", words + day, figures["slots"], name, "slot")
    for name, words in _COVERAGE.items():
        yield _gauge(f"coverage_{name}", words + day, [figures["coverage"]], name)
    yield _gauge("model_age_seconds", "Time since the model was fitted.", [figures["model"]], "age")
    outcomes = [refit["status"] for refit in figures["refits"]]
    refits = [{"status": status, "count": outcomes.count(status)} for status in sorted(set(outcomes))]
    yield _gauge("refits", "The latest changes of model, by outcome.", refits, "count", "status")
    variants = [row | {"experiment": each["name"]} for each in figures["experiments"] for row in each["results"]]
    for name, words in _VARIANT_FIGURES.items():
        yield _gauge(f"experiment_{name}", f"{words}.", variants, name, "experiment", "variant")


def _gauge(name: str, words: str, rows: list[dict[str, Any]], field: str, *labels: str) -> Metric:
    gauge = GaugeMetricFamily(f"thali_{name}", words, labels=labels)
    for row in rows:
        if row[field] is not None:
            gauge.add_metric([str(row[label]) for label in labels], row[field])
    return gauge
