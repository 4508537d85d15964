"""LinkModel's feature families, a file for each. Most are candidate sources too."""
