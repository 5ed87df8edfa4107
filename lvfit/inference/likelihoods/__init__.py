"""The likelihoods, one file for each method, and their starting values."""
