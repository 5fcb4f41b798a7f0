"""The `jaxtd` command."""
