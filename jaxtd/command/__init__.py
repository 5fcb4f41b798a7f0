"""The `jaxtd` command. It imports JAX only once its arguments are known to be valid."""

from .main import main as main
