"""What a link model saves."""
