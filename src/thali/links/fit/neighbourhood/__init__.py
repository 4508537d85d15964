"""LinkModel's way to fit one relation: evidence from a pair's neighbourhood, weighed by a learned ranker."""
