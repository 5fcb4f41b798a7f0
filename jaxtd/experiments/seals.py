"""A checksum of a whole netCDF-4 file.

HDF5's own checksums leave out scalars, text and the index of an array's chunks, and damage there
reads as other numbers or as NaN. So the SHA-256 of the file is appended to it as a seal, past the
end that HDF5 records, where other programs never look. A file that an earlier release wrote, or
that xarray saved again, has no seal.
"""

import hashlib
import itertools
import os
from typing import BinaryIO

import h5py

_MARK = b"jaxtd sha256"
_LENGTH = len(_MARK) + hashlib.sha256().digest_size
_BLOCK = 2**20
_HDF5 = b"\x89HDF\r\n\x1a\n"
_END_AT = {0: 40, 1: 44, 2: 28, 3: 28}  # where each version of HDF5's superblock has the length


def seal(contents: bytes | memoryview) -> bytes:
    """What to write after `contents`."""
    return _MARK + hashlib.sha256(contents).digest()


def verify(file: BinaryIO) -> bool:
    """Whether `file` has a seal. Raises `ValueError` if that is wrong, or is itself damaged."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - _LENGTH, 0))
    tail = file.read()
    file.seek(0)
    if not tail.startswith(_MARK):
        _require_length(file.read(64), size)
        return False
    digest = hashlib.sha256()
    for left in range(size - _LENGTH, 0, -_BLOCK):
        digest.update(file.read(min(left, _BLOCK)))
    if tail != _MARK + digest.digest():
        raise ValueError("it fails its checksum")
    return True


def require_chunks(file: BinaryIO) -> None:
    """Raise unless every chunk of each array with checksums is found, and will be checked."""
    with h5py.File(file) as contents:
        for name, array in contents.items():
            if isinstance(array, h5py.Dataset) and array.fletcher32:
                sides = map(range, itertools.repeat(0), array.shape, array.chunks or ())
                for corner in itertools.product(*sides):
                    skipped_filters, _ = array.id.read_direct_chunk(corner)
                    if skipped_filters:
                        raise ValueError(f"a part of {name} has lost its checksum")


def _require_length(head: bytes, size: int) -> None:
    if not head.startswith(_HDF5) or (at := _END_AT.get(head[len(_HDF5)])) is None:
        raise ValueError("it does not begin as one")
    if (recorded := int.from_bytes(head[at : at + 8], "little")) != size:
        raise ValueError(f"it has {size:,} bytes, and should have {recorded:,} before its checksum")
