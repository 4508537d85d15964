"""The feature families of an event model, fitted to one state of the log."""

from typing import NamedTuple

import numpy as np

from thali.engine.family import Family
from thali.events.features.cooccurrence import Cooccurrence
from thali.events.features.habits import Habits
from thali.events.features.history import OwnHistory
from thali.events.features.impressions import Impressions
from thali.events.features.recent_pairs import RecentPairs
from thali.events.features.requests import Requests
from thali.events.features.season import Season
from thali.events.fit.counting import Counts
from thali.events.fit.tables import LogShape, Tables
from thali.events.log.impressions import Shown
from thali.events.log.log import Batch, EventLog
from thali.features.content import Content
from thali.features.item_content import ItemContent
from thali.numerics.arrays import Array

Families = tuple[Family[Requests], ...]


class Recipe(NamedTuple):
    """What the whole log decides about the families, so that every snapshot has the same features."""

    shape: LogShape
    content: ItemContent | None
    has_season: bool
    attention: Array  # by slot


def families_of(log: EventLog, counts: Counts, tables: Tables, shown: Shown, recipe: Recipe) -> Families:
    """Sources retrieve in this order. The `tables` may be those of an earlier state, and the log holds the sample."""
    habits = Habits.of(counts.habits, log.clock)
    families: list[Family[Requests]] = [OwnHistory(), counts.popularity, habits, tables.embeddings]
    families.append(RecentPairs(bool(log.clock.period)))
    families.append(Impressions.empty(recipe.attention, log).updated(Batch.none(log)._replace(shown=shown)))
    if recipe.content is not None:
        families.append(content_of(recipe.content, tables.embeddings.directions, habits.users, log))
    if counts.context is not None:
        families.append(counts.context)
    if recipe.has_season:
        families.append(Season())
    has_repeats = habits.has_repeats or recipe.shape.has_kinds
    scores = counts.popularity.scores(np.arange(recipe.shape.n_items))
    return (*families, Cooccurrence.fit(tables.neighbours, log, habits.users, scores, has_repeats))


def content_of(items: ItemContent, directions: Array, users: Array, log: EventLog) -> Content:
    verb = "bought" if log.coding.is_shop else "had"
    return Content.of(items, directions, users, wording=f"Like {{}}, which you {verb}")
