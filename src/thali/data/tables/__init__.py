"""From any input to a table with a column for each role: text, cells, headers and values."""
