"""Controlled experiments on agents: feeding trials, measurements and the push test."""
