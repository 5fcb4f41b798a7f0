"""A guard against zip bombs: an archive, such as an npz or xlsx file, that unpacks to too much."""

import os
import zipfile

MEMBERS = 10_000


class ArchiveTooLarge(ValueError):
    """An archive is whole, but past a limit."""


def require_small_archive(path: str | os.PathLike[str], limit: int) -> None:
    """Raise `ValueError` unless the archive unpacks to at most `limit` bytes.

    Nothing is unpacked: `zipfile` inflates no more than the sizes that an archive declares.
    """
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    if len(members) > MEMBERS:
        raise ArchiveTooLarge(f"it holds {len(members):,} parts, and the limit is {MEMBERS:,}")
    if (size := sum(member.file_size for member in members)) > limit:
        raise ArchiveTooLarge(f"it holds {size:,} bytes when unpacked, and the limit is {limit:,}")
    # For the other methods, `zipfile` unpacks first and cuts to the declared size afterwards.
    if any(member.compress_type > zipfile.ZIP_DEFLATED for member in members):
        raise ValueError("it is packed by another method than deflate")
