import warnings

import pytest

import jaxtd


@pytest.fixture
def read(tmp_path):
    """Write `content` to a file, read it, and return the chain and its notes as one text."""

    def run(reader, content, name="chain.csv", **options):
        path = tmp_path / name
        if callable(content):
            content(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            mrp = reader(path, **options)
        assert all(note.category is jaxtd.ReadingNote for note in caught)
        assert all(note.filename == __file__ for note in caught)
        return mrp, "\n".join(str(note.message).removeprefix(f"{path}: ") for note in caught)

    return run
