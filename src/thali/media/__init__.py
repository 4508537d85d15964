"""Summaries of pictures, sentences and stored vectors: what `thali summarize` runs."""
