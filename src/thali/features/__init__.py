"""Feature families, one in each module, and the item representations and counts that they share."""
