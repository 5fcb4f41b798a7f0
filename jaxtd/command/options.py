"""What several commands share: KEY=VALUE options, and lines of progress."""

import logging
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


def assignments(flag: str, texts: Sequence[str]) -> dict[str, object]:
    """The value for each key. A value is read as TOML, and a bare word as text."""
    values: dict[str, object] = {}
    for text in texts:
        key, _, value = (part.strip() for part in text.partition("="))
        if not (key and value):
            raise ValueError(f"{flag} takes KEY=VALUE, as in {flag} h=0.01, not {text!r}.")
        try:
            values[key] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            if value[0] in "[{'\".+-0123456789" and not value.startswith(("./", "../")):
                raise ValueError(
                    f"{flag} {text}: write the value as in a TOML file, such as 0.5, 1e-3, [1, 2] "
                    'or "text".'
                ) from None
            values[key] = value
    return values


@contextmanager
def showing_progress(show: bool) -> Iterator[None]:
    """Print a line as each piece begins, above the bars."""
    from tqdm.contrib.logging import logging_redirect_tqdm

    log = logging.getLogger("jaxtd")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO if show else logging.WARNING)
    try:
        with logging_redirect_tqdm([log]):
            yield
    finally:
        log.handlers, log.propagate = [], True
        log.setLevel(logging.NOTSET)
