"""The posterior of an agent model's parameters, learned from simulated data sets."""
