"""Resumable grids of ensembles, here or on a cluster."""
