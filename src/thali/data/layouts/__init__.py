"""The three ways in which a table can hold baskets."""
