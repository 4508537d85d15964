"""Accurate, varied and explained recommendations from events, baskets, ratings or links."""

import importlib
from typing import TYPE_CHECKING, Any

from thali.errors import DataWarning, InputError, UnknownIdError

if TYPE_CHECKING:
    from thali import baskets, cluster, events, links, ratings, report
    from thali.baskets import BasketModel
    from thali.data.baskets import read_baskets
    from thali.data.containers import Baskets, Events, Links, Ratings
    from thali.data.events import read_events
    from thali.data.links import read_links
    from thali.data.ratings import read_ratings
    from thali.evaluation import evaluate, split
    from thali.events import EventModel
    from thali.links import LinkModel
    from thali.live import Live
    from thali.model.loading import load
    from thali.ratings import RatingModel
    from thali.selection.search import diversify
    from thali.selection.summary import summarize

__version__ = "0.3.0"
__all__ = [
    "BasketModel",
    "Baskets",
    "DataWarning",
    "EventModel",
    "Events",
    "InputError",
    "LinkModel",
    "Links",
    "Live",
    "RatingModel",
    "Ratings",
    "UnknownIdError",
    "baskets",
    "cluster",
    "diversify",
    "evaluate",
    "events",
    "links",
    "load",
    "ratings",
    "read_baskets",
    "read_events",
    "read_links",
    "read_ratings",
    "report",
    "split",
    "summarize",
]

# Each name is imported on first use, so that `import thali` and `thali --help` load no NumPy, Polars or Numba.
_HOMES = {
    "BasketModel": "baskets",
    "RatingModel": "ratings",
    "LinkModel": "links",
    "Live": "live",
    "EventModel": "events",
    "Baskets": "data.containers",
    "Ratings": "data.containers",
    "Links": "data.containers",
    "Events": "data.containers",
    "read_events": "data.events",
    "read_baskets": "data.baskets",
    "read_ratings": "data.ratings",
    "read_links": "data.links",
    "load": "model.loading",
    "evaluate": "evaluation",
    "split": "evaluation",
    "diversify": "selection.search",
    "summarize": "selection.summary",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"thali.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"thali.{name}")
    raise AttributeError(f"module 'thali' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
