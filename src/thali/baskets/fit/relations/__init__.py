"""Finding substitutes, complements and similar items, whichever model is fitted."""
