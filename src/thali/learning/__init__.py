"""What tasks share to learn from evidence: rankers, and rewinding a log to make their examples."""
