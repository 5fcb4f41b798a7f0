"""The lecture on linear TD, and the theorems that it and the paper build on."""
