"""Experiments: parameter sweeps that are described in TOML, stored on disk and can be resumed.

`reading` and its imports load no numerical library, so a mistake in a file is reported at once.
"""
