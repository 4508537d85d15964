"""A fitted set model as a probability distribution: likelihoods, marginals, samples and the best set."""
