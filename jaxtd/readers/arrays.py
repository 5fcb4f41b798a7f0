"""Readers of NumPy's npy and npz files, which check declared sizes before loading an array."""

import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
import scipy.sparse

from ..base.archives import require_small_archive
from ..base.labelled import shown
from . import limits
from .matrix_market import read_market
from .transition_matrix import LabelledMatrix, Matrix


def read_array(path: Path, notes: list[str], name: str | None = None) -> LabelledMatrix:
    """The matrix in a file. `name` picks one of the arrays in an npz file."""
    limits.require_file(path, limits.ARRAYS)
    states = None
    if path.suffix.lower() == ".mtx":
        matrix = read_market(path)
    elif path.suffix.lower() == ".npz":
        matrix, states = _archive(path, notes, name)
    else:
        with limits.parsing("a NumPy file of numbers"), path.open("rb") as file:
            _declared_shape(file, path.stat().st_size)
            matrix = np.load(path, allow_pickle=False)
    size = limits.square_side(matrix.shape or ())
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"it holds entries of type {matrix.dtype}, and not real numbers.")
    if states is not None and states.shape != (size,):
        raise ValueError(f"its array 'states' has shape {states.shape}, for {size} states.")
    if states is not None and states.dtype.kind == "S":
        states = np.char.decode(states, "utf-8")
    floats = matrix.astype(float, copy=False)
    matrix = floats if isinstance(floats, np.ndarray) else scipy.sparse.csr_array(floats)
    return LabelledMatrix(matrix, range(size) if states is None else states.tolist())


def _declared_shape(file: IO[bytes], size: int) -> tuple[int, ...]:
    form = np.lib.format
    old = form.read_magic(file) == (1, 0)
    shape, _, dtype = (form.read_array_header_1_0 if old else form.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded")
    limits.require_at_most(math.prod(shape), limits.CELLS, "entries")
    if math.prod(shape) * dtype.itemsize > size:
        raise ValueError(f"it declares shape {shape}, but has only {size:,} bytes")
    return shape


def _archive(path: Path, notes: list[str], name: str | None) -> tuple[Matrix, np.ndarray | None]:
    shapes = {}
    with limits.parsing("a NumPy file of numbers"):
        require_small_archive(path, limits.BYTES)
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                with archive.open(member) as file:
                    shape = _declared_shape(file, member.file_size)
                shapes[member.filename.removesuffix(".npy")] = shape
        if {"format", "shape", "data"} <= shapes.keys():
            return _sparse(path), None
    square = [key for key, shape in shapes.items() if len(shape) == 2 and shape[0] == shape[1]]
    if name is None:
        name = square[0] if len(square) == 1 else "transitions"
    if name not in square:
        raise ValueError(
            f"it holds the arrays {shown(shapes.items())}. Name a square one with sheet=."
        )
    if unused := [key for key in shapes if key not in (name, "states")]:
        notes.append(f"read the array {name!r}, and ignored {shown(unused)}.")
    with limits.parsing("a NumPy file of numbers"), np.load(path, allow_pickle=False) as arrays:
        return arrays[name], arrays.get("states")


def _sparse(path: Path) -> Matrix:
    matrix = scipy.sparse.load_npz(path)
    if matrix.format == "dia":  # Converting it visits every row of every diagonal.
        limits.require_at_most(len(matrix.offsets) * matrix.shape[0], limits.CELLS, "entries")
    # SciPy's compiled routines trust the indices, and loading checks only those of COO.
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
        if (np.diff(matrix.indptr) < 0).any():
            raise ValueError("its rows overlap")
    return matrix
