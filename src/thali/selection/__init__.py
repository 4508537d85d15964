"""Choosing a few items from many: top lists, variety and summaries."""

from thali.selection.search import diversify
from thali.selection.summary import summarize

__all__ = ["diversify", "summarize"]
