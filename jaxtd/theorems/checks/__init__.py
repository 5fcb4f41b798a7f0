"""A numerical check of each theorem, for `jaxtd reproduce`. A file holds one subject."""
