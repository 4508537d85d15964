"""The papers' way to fit: update all users, then all items."""
