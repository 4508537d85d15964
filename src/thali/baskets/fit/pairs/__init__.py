"""Counting how often items share a basket."""
