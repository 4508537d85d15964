"""The fit: item tables, and a ranker that learns from the log's own past."""
