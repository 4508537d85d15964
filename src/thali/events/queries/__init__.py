"""Answers, on positions."""
