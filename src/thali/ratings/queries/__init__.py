"""What is asked of a fitted record, on positions."""
