"""Dynamics: the fields of TD, their bracket with a transformation, and the remainder."""
