"""What a fitted rating model saves."""
