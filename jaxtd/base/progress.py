"""Progress bars for long work."""

from tqdm import tqdm


def progress_bar(description: str, total: int, show: bool | None = None) -> tqdm:
    """A bar with the time left. With `show=None` it appears only in a terminal, after a second."""
    return tqdm(
        desc=description,
        total=total,
        disable=None if show is None else not show,
        delay=0 if show else 1,
        leave=False,
        bar_format="{desc}: {percentage:3.0f}%|{bar:20}| {elapsed}, {remaining} left{postfix}",
    )
