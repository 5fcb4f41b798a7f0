import io
import zipfile

import numpy as np
import openpyxl
import pytest
import scipy.io
import scipy.sparse

from jaxtd import read_matrix
from jaxtd.readers import limits

MARKET = "%%MatrixMarket matrix coordinate real general\n"


def declared(shape):
    header = io.BytesIO()
    form = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, form)
    return header.getvalue()


def packed(content, method=zipfile.ZIP_DEFLATED):
    def write(path):
        with zipfile.ZipFile(path, "w", method) as archive:
            archive.writestr("P.npy", content)

    return write


def far_cell(path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1000000"] = 1
    book.save(path)


def long_row(path):
    openpyxl.Workbook().save(book := io.BytesIO())
    row = b"<sheetData><row>" + b"<c/>" * 200_000 + b"</row>"
    with zipfile.ZipFile(book) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<sheetData>", row))


def stray_index(path):
    np.savez(path, format="csr", shape=[2, 2], data=[1.0, 1], indices=[0, 10**8], indptr=[0, 1, 2])


def empty_diagonals(path):
    np.savez(path, format="dia", shape=[10**6] * 2, data=np.ones((99, 0)), offsets=np.arange(99))


CASES = {
    "empty.csv": ("", "empty"),
    "blank.csv": (" \n,,\n", "empty"),
    "latin.csv": (b"\xe9t\xe9\n1\n", "encoding="),
    "nul.csv": ("0.5,0.5\n0.2\x005,0.8\n", "line 2 holds a NUL"),
    "quote.csv": ('"0.5,0.5\n0.2,0.8\n', "damaged"),
    "wide.csv": ("," * 20_000, "20,001 columns"),
    "ragged.csv": ("," * 10_000 + "\n1" * 10_000, "cells, and the limit"),
    "tall.csv": ("a,b\n" * 20_000, "20,000 rows, and a matrix"),
    "label.csv": (",{0},b\n{0},0,1\nb,1,0".format("a" * 1001), "over 1,000 characters"),
    "digits.csv": ("1." + "0" * 1000 + "e9", "must be a finite number"),
    "chain.pkl": ("x", "type '.pkl' is not read"),
    "text.xlsx": ("0.5,0.5", "not an xlsx workbook"),
    "far.xlsx": (far_cell, "cells or more, and the limit"),
    "row.xlsx": (long_row, "in one row, and the limit"),
    "huge.npy": (declared((10**6, 10**6)), "entries, and the limit"),
    "short.npy": (declared((1000, 1000)), "declares shape"),
    "pickle.npy": (lambda path: np.save(path, np.array([[None]])), "pickled"),
    "complex.npy": (lambda path: np.save(path, np.eye(2) + 0j), "complex128"),
    "cube.npy": (lambda path: np.save(path, np.ones((2, 2, 2))), r"shape \(2, 2, 2\)"),
    "huge.npz": (packed(declared((10**6, 10**6))), "entries, and the limit"),
    "bzip.npz": (packed(b"", zipfile.ZIP_BZIP2), "another method"),
    "two.npz": (lambda path: np.savez(path, P=np.eye(2), Q=np.eye(2)), "sheet="),
    "index.npz": (stray_index, "damaged"),
    "diagonals.npz": (empty_diagonals, "entries, and the limit"),
    "states.mtx": (MARKET + "999999999 999999999 1\n1 1 1\n", "states, and the limit"),
    "entries.mtx": (MARKET + "2 2 99999999999\n1 1 1\n", "entries, and the limit"),
    "comma.mtx": (MARKET + "1 1 1\n1 1 1,5", "line 3"),
    "short.mtx": (MARKET + "2 2 2\n1 1 1\n", "1 entries, but declares 2"),
    "long.mtx": ("%%MatrixMarket matrix array real symmetric\n1 1\n" + "1\n" * 99, "99 entries"),
    "whole.mtx": (MARKET.replace("real", "integer") + "1 1 1\n1 1 1e3", "line 3"),
    "points.mtx": (MARKET + "1 1 1\n1 1 1.000.5", "line 3"),
    "index.mtx": (MARKET + "1 1 1\n1 1.5 1", "line 3"),
    "twice.mtx": (MARKET.replace("general", "symmetric") + "2 2 2\n1 2 1\n2 1 1", "one triangle"),
    "skew.mtx": ("%%MatrixMarket matrix array real skew-symmetric\n1 1\n1\n", "skew-symmetric"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_damaged_and_oversized_files_are_refused(read, name):
    content, cause = CASES[name]
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        read(read_matrix, content, name)


@pytest.mark.parametrize(("name", "limit"), [("a.npz", "BYTES"), ("a.xlsx", "WORKBOOK_BYTES")])
def test_an_archive_is_judged_by_its_unpacked_size(read, monkeypatch, name, limit):
    monkeypatch.setattr(limits, limit, 10**5)
    with pytest.raises(ValueError, match="1,000,000 bytes when unpacked"):
        read(read_matrix, packed(bytes(10**6)), name)


WRITERS = {
    "a.csv": lambda path, matrix: np.savetxt(path, matrix, "%.3f", ";"),
    "a.npy": np.save,
    "a.npz": lambda path, matrix: scipy.sparse.save_npz(path, scipy.sparse.csr_array(matrix)),
    "a.mtx": lambda path, matrix: scipy.io.mmwrite(path, scipy.sparse.coo_array(matrix)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_short_is_refused_or_has_lost_nothing(read, tmp_path, name):
    matrix = np.array([[0.125, 0.875], [0.75, 0.25]])
    WRITERS[name](tmp_path / name, matrix)
    whole = (tmp_path / name).read_bytes()
    expected = np.linalg.solve(np.eye(2) - 0.9 * matrix, [1, 0])
    for end in [*np.random.default_rng(0).integers(len(whole), size=25), len(whole)]:
        try:
            mrp, _ = read(read_matrix, whole[:end], name, rewards=[1, 0])
        except ValueError as error:
            assert name in str(error) and end < len(whole)
        else:
            np.testing.assert_allclose(mrp.true_values, expected)
