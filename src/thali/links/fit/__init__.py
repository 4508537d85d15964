"""What runs only in a fit."""
