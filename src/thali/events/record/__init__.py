"""What an event model saves."""
