"""Choosing a few items from many: top lists, variety and summaries."""
