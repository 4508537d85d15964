"""What runs only in a fit: the counts that every model shares, and a folder for each way to fit."""
