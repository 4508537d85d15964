"""The feature families and candidate sources of basket completion, one to a file."""
