"""Posteriors. numpyro is imported on first use."""
