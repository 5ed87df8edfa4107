"""What follows from an optimum: states, forecasts, the threshold and the checks on it."""
