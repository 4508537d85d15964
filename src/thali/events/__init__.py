"""What each person does next, from a log of events."""

from thali.events.event_model import EventModel

__all__ = ["EventModel"]
