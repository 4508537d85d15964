"""Binary latent features: the record, and its variational fit and sampler."""
