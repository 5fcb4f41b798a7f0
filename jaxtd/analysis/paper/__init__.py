"""Calculators for the theorems of Neshaei Moghaddam and Gharesifard."""
