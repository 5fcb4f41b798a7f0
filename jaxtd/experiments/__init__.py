"""Experiments: a TOML file in, a resumable sweep, stored results out.

`reading`, `experiment` and `schema` import no numerical library, so a mistake is reported at once.
"""
