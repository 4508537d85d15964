"""How alike two items are on paper, by the item table and their names, weighed by how items behave."""
