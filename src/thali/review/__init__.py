"""What the tasks share for judging a model: metrics, splits, and the shapes of trials and findings."""
