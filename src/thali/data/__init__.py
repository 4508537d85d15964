"""Reading: files and frames in, ids and integer arrays out."""
