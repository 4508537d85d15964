"""Link prediction: which pairs of a graph are likeliest to be linked, and why."""
