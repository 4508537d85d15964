"""Counting what `BasketModel`'s distribution of whole baskets is matched to."""
