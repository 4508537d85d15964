"""Which ids a model knows, at no cost. After each update, its own `_ids` takes a pass over all users."""

from thali.data.ids import Id, Vocabulary
from thali.events import EventModel


def catalogue(model: EventModel) -> Vocabulary:
    """Return all its items, with those that only its table has."""
    return model._like().ids["item"]


def knows_user(model: EventModel, user: Id) -> bool:
    return bool(model._person(user)[0] >= 0)
