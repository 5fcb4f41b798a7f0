"""What `jaxtd gpu` runs: checks against a CPU, and races against diffrax on the same device."""
