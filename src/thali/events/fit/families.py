"""The feature families of an event model, fitted to one state of the log."""

from typing import NamedTuple

import numpy as np

from thali.data.items import SideTable
from thali.engine.family import Family
from thali.events.features.context import Context
from thali.events.features.cooccurrence import Cooccurrence
from thali.events.features.groupings import Grouping, groups_of_users
from thali.events.features.habits import Habits
from thali.events.features.history import OwnHistory
from thali.events.features.impressions import Impressions
from thali.events.features.popularity import Popularity
from thali.events.features.recent_pairs import RecentPairs
from thali.events.features.requests import Requests
from thali.events.features.season import Season
from thali.events.fit.tables import LogShape, Tables
from thali.events.log.log import Batch, EventLog
from thali.features.content import Content
from thali.features.item_content import ItemContent
from thali.numerics.arrays import Array
from thali.numerics.threads import Workers

Families = tuple[Family[Requests], ...]


class Recipe(NamedTuple):
    """What the whole log decides about the families, so that every snapshot has the same features."""

    shape: LogShape
    content: ItemContent | None
    groupings: tuple[Grouping, ...]
    user_table: SideTable | None
    has_season: bool
    attention: Array  # by slot


def families_of(log: EventLog, batch: Batch, tables: Tables, recipe: Recipe, workers: Workers) -> Families:
    """Sources retrieve in this order. The `tables` may be those of an earlier state."""
    interests, n_items = log.interests, recipe.shape.n_items
    habits = Habits.fit(interests.where(log.limits.ordinary(interests)), log.clock, n_items, workers)
    popularity = Popularity.empty(log.clock).updated(batch)
    families: list[Family[Requests]] = [OwnHistory(), popularity, habits, tables.embeddings]
    families.append(RecentPairs(bool(log.clock.period)))
    families.append(Impressions.empty(recipe.attention, log).updated(batch))
    if recipe.content is not None:
        families.append(content_of(recipe.content, tables.embeddings.directions, habits.users, log))
    if recipe.groupings:
        by_user = groups_of_users(recipe.groupings, log, recipe.user_table)
        families.append(Context.empty(recipe.groupings, by_user, log).updated(batch))
    if recipe.has_season:
        families.append(Season())
    has_repeats = habits.has_repeats or recipe.shape.has_kinds
    scores = popularity.scores(np.arange(n_items))
    return (*families, Cooccurrence.fit(tables.neighbours, interests, habits.users, scores, has_repeats))


def content_of(items: ItemContent, directions: Array, users: Array, log: EventLog) -> Content:
    verb = "bought" if log.coding.is_shop else "had"
    return Content.of(items, directions, users, wording=f"Like {{}}, which you {verb}")
