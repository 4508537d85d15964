"""What a fitted set model saves."""
