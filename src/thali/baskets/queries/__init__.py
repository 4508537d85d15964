"""A set model's answers, on item positions."""
