"""Loads every lazy name, so that no first call in Python is charged for an import."""

import jaxtd

LOADED = [getattr(module, name) for module in (jaxtd, jaxtd.plots) for name in module.__all__]
