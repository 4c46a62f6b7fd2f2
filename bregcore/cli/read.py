"""From a path to a `Table`: NumPy files, sparse files and text. No pickle is ever loaded."""

import gzip
import io
import os
import sys
import zipfile
import zlib
from argparse import Namespace
from contextlib import suppress
from dataclasses import fields, replace
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import scipy
from numpy.lib.npyio import NpzFile

from bregcore._checks import check_fits
from bregcore.cli.console import listed, say
from bregcore.cli.delimited import read_delimited
from bregcore.cli.matrix_market import read_matrix_market
from bregcore.cli.table import Reading, Table, choose_columns

_CSR_PARTS = ("data", "indices", "indptr")
_DAMAGE = (EOFError, TokenError, zipfile.BadZipFile, zlib.error, gzip.BadGzipFile)


def read_tables(options: Namespace) -> tuple[Table, Table | None]:
    """FILE, and the second file if there is one. How each was read is always reported."""
    reading = Reading(**{field.name: getattr(options, field.name) for field in fields(Reading)})
    other_path = getattr(options, "other", None)
    if options.file == other_path == "-":
        raise ValueError("only one of the two files can be standard input.")
    table = read(options.file, reading)
    if reading.names is not None and table.names is None:
        raise ValueError(f"--names: {table.source} has no array called {reading.names!r}.")
    other = None if other_path is None else read(other_path, reading).aligned_with(table)
    for each in filter(None, (table, other)):
        say(each.describe())
    return table, other


def read(path: str, reading: Reading) -> Table:
    """The table in a file, or on standard input for "-". Its first bytes say what kind it is.

    An array file that lacks the names that were asked for is read without them.
    """
    source = "standard input" if path == "-" else path
    try:
        with _open(path) as file:
            start = file.read(32).lower()
            file.seek(0)
            if start.startswith(b"\x93numpy"):
                mappable = isinstance(file, io.BufferedReader)
                array = np.load(path, mmap_mode="r") if mappable else np.load(file)
                return _array_table(array, source, reading)
            if start.startswith(b"pk\x03\x04"):
                return _read_npz(file, source, reading)
            if b"%%matrixmarket" in start:
                return _array_table(read_matrix_market(file), source, reading)
            return read_delimited(file, source, reading)
    except _DAMAGE as error:
        raise ValueError(f"{source} is damaged or cut short: {error}") from error
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from error


def _open(path: str) -> IO[bytes]:
    """The file's bytes, in a form that can be rewound."""
    if path == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise ValueError("nothing is piped in. Give a FILE, or see --help.")
        return io.BytesIO(sys.stdin.buffer.read())
    compressed = path.lower().endswith(".gz")
    if os.path.isfile(path) and not compressed:
        return open(path, "rb")
    with (gzip.open if compressed else open)(path, "rb") as file:
        return io.BytesIO(file.read())


def _read_npz(file: IO[bytes], source: str, reading: Reading) -> Table:
    archive = NpzFile(file, allow_pickle=False)
    if not all(name.endswith(".npy") for name in zipfile.ZipFile(file).namelist()):
        raise ValueError("it is a spreadsheet or a zip file, not a .npz. Save the table as CSV.")
    if reading.key is not None:
        if reading.key not in archive.files:
            raise ValueError(f"there is no array {reading.key!r}, only {listed(archive.files)}.")
        values, remark = archive[reading.key], f"array {reading.key}"
    elif {"format", "data", "shape"} <= set(archive) or {*_CSR_PARTS, "shape"} <= set(archive):
        values = _sparse_member(archive, file)
        remark = f"sparse, as {values.format.upper()}"
    else:
        key, values = _only_matrix(archive)
        remark = f"array {key}"
    table = replace(_array_table(values, source, reading), remarks=(remark,))
    if reading.names is None or reading.names not in archive.files:
        return table
    names = archive[reading.names]
    if names.shape != (len(table),):
        raise ValueError(
            f"--names needs one name for each of {len(table)} rows, but {reading.names} has shape "
            f"{names.shape}."
        )
    return replace(table, names=names if names.dtype.kind in "iu" else names.astype(str))


def _only_matrix(archive: NpzFile) -> tuple[str, Any]:
    matrices = {}
    for key in archive:
        with suppress(ValueError):  # an array of Python objects, which is left unread
            array = archive[key]
            if array.dtype.kind in "fiub" and (array.ndim == 2 or len(archive) == 1):
                matrices[key] = array
    if len(matrices) != 1:
        raise ValueError(
            f"it holds {len(matrices)} 2-D arrays of numbers. Choose one of "
            f"{listed(list(matrices or archive))} with --key."
        )
    return matrices.popitem()


def _sparse_member(archive: NpzFile, file: IO[bytes]) -> Any:
    """What scipy.sparse.save_npz wrote, or the parts of a CSR matrix that were saved by hand."""
    try:
        if "format" in archive.files:
            file.seek(0)
            matrix = scipy.sparse.load_npz(file)
        else:
            parts = tuple(archive[part] for part in _CSR_PARTS)
            matrix = scipy.sparse.csr_array(parts, shape=tuple(archive["shape"]))
        if hasattr(matrix, "check_format"):  # SciPy's loops trust the indices
            matrix.check_format(full_check=True)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"it is not a valid sparse matrix: {error}") from error
    return matrix


def _array_table(values: Any, source: str, reading: Reading) -> Table:
    if values.dtype.kind not in "fiub":
        raise ValueError(f"it must hold real numbers, but its type is {values.dtype}.")
    if values.ndim not in (1, 2) or 0 in values.shape:
        raise ValueError(f"it must hold rows of numbers, but its shape is {values.shape}.")
    if values.ndim == 1:
        values = values.reshape(-1, 1)
    check_fits((sum(values.shape),), np.intp, "Check the shape that the file states.")
    if not isinstance(values, np.ndarray):
        values = scipy.sparse.csr_array(values)
    columns = np.arange(values.shape[1])
    if reading.columns is not None:
        columns = columns[choose_columns(reading.columns, "--columns", len(columns))]
        values = values[:, columns]
    return Table(values, source, np.arange(values.shape[0]), columns + 1)
