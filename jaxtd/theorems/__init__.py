"""Calculators for the theorems on TD: each checks its assumptions and returns a `Claim`."""
