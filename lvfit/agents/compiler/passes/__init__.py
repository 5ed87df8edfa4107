"""Passes over the statements. Each changes its block in place, and keeps its meaning."""
