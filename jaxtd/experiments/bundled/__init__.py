"""The experiments that come with jaxtd, each a commented TOML file in this folder."""

from pathlib import Path


def bundled_names() -> list[str]:
    """The names that `jaxtd run` and `jaxtd init` take."""
    return sorted(path.stem for path in Path(__file__).parent.glob("*.toml"))


def bundled_file(name: str) -> Path:
    """The TOML file of one of `bundled_names`."""
    return Path(__file__).with_name(f"{name}.toml")
