"""How items relate, by their baskets and the item table: `together`, `substitutes` and their evidence."""
