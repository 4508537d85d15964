"""The two-stage recommender: request, candidate sources, named features, one ranker, then rules and variety."""
