"""What a table of runs over parameter ranges can teach: posteriors, emulators and indices."""
