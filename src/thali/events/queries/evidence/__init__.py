"""The evidence about a person and an item, which the fit and the queries compute alike."""
