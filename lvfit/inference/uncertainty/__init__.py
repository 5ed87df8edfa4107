"""Intervals: by profile likelihood, by the bootstrap and from the posterior."""
