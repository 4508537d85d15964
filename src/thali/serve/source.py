"""What the application answers from: a model file (`watched.Served`), or one with a store (`stored.Stored`)."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from thali.model.base import Model
from thali.serve.sharing import Batch

if TYPE_CHECKING:
    from prometheus_client.core import Metric

    from thali.live import Live


class Source:
    live: "Live | None" = None  # with one, `catch_up` and `state` may wait for a database, so they need a thread

    @property
    def model(self) -> Model[Any]:
        """The latest model, at once."""
        raise NotImplementedError

    def catch_up(self) -> None:
        """Take in every write that has been acknowledged."""

    def ask(
        self, query: str, arguments: dict[str, Any], logging: dict[str, Any], batch: Batch | None
    ) -> tuple[Any, dict[str, Any]]:
        """Return a query's results, which a `batch` may have, and the other fields of its answer, with no waiting."""
        model = self.model
        shared = None if batch is None else batch.list_for(model, arguments)
        return getattr(model, query)(**arguments) if shared is None else shared, {}

    def state(self) -> dict[str, Any]:
        """Return at least the `generation`, when the model was `fitted_at`, and any `problem` with a newer one."""
        raise NotImplementedError

    def metrics(self) -> Iterator["Metric"]:
        from thali.serve.metrics import model_metrics

        return model_metrics(self.state())

    def close(self) -> None:
        """Write out whatever is still waiting."""
