"""A link model's answers, on node numbers."""
