"""Experiments: a TOML file in, a resumable sweep, stored results out.

`reading` and all that it imports need no numerical library, so a mistake is reported at once.
"""
