"""Value functions: maps from a flat θ to the values of all states."""
