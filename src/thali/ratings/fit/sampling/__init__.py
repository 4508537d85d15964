"""RatingModel's way to fit: a Gibbs sampler with learned priors."""
