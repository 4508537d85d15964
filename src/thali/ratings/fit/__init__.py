"""What runs only in a fit: `sampling` for RatingModel, `alternating` for the papers' models, and what they share."""
