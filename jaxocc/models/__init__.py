"""Models, and their likelihoods once they are bound to data."""
