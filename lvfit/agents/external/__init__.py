"""Simulators that people already have: a Python function, or a Mesa model."""
