"""Models of sets: what completes a basket, and what replaces or goes with an item."""
