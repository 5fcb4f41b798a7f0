"""Counting a function's continuous derivatives, from its operations."""
