"""Jobs that join agents and fitted equations: a study, calibration and validation."""
