"""The default model: a mixed regression for each species, with latent local factors and an effect for each edge."""
