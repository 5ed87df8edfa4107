"""Unknowns, the objective with its derivatives, and the search for its minimum."""
