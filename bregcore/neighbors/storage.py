"""A tree's state, and the file that holds it. docs/file-format.md describes the format."""

import json
import os
import struct
import zipfile
from dataclasses import dataclass
from math import prod
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from bregcore._checks import as_floats
from bregcore._files import atomic_write
from bregcore._kernels.tree import NODE, Tree
from bregcore.divergences import (
    NAMED,
    Array,
    Divergence,
    JensenBregman,
    KullbackLeibler,
    Metric,
    Power,
    SquaredMahalanobis,
    SymmetrizedBregman,
    get_divergence,
)
from bregcore.divergences.base import Derived
from bregcore.divergences.logdet import LogDet
from bregcore.neighbors.balls import BallDistance, depths_of
from bregcore.neighbors.constructions import CONSTRUCTIONS
from bregcore.neighbors.lists import Indices

Path = str | os.PathLike[str]

FORMAT, VERSION = "bregcore.BallTree", 1
LARGEST_LEAF = 1 << 30  # so that a leaf's room fits its 32 bits

NODE_FIELDS = ("left", "right", "start", "size")
_PARAMETERS: dict[type, tuple[str, ...]] = {
    KullbackLeibler: ("smoothing", "normalize"),
    Power: ("p",),
    SquaredMahalanobis: ("VI",),
    JensenBregman: ("base",),
    SymmetrizedBregman: ("base", "A", "B"),
    BallDistance: (),
}
_ALIGNMENT = 64  # of each array in the file, so that it can be mapped
# A ZIP entry's local header ends with the lengths of the name and extra fields that follow it.
_LOCAL_HEADER = struct.Struct("<26xHH")
_ZIP64_FIELD_BYTES = 20
_PADDING_FIELD = struct.Struct("<HH")  # an extra field's tag and length; readers skip unknown tags
_PADDING_TAG = 0x6362
# Rows on which a user's generator must repeat the saved values, and how closely.
_CHECKED_ROWS, _SAME_GENERATOR = 64, 1e-9


@dataclass(frozen=True)
class State:
    """All that defines a tree. Boxes, cuts and lifts are worked out from it."""

    divergence: Divergence
    construction: str
    leaf_size: int
    next_id: int
    dtype: str  # of the input, and so of results
    nodes: Indices  # (N, 4): NODE_FIELDS
    rows: Array
    ids: Indices

    def tree(self) -> Tree:
        nodes = np.zeros(len(self.nodes), NODE)
        for name, column in zip(NODE_FIELDS, self.nodes.T, strict=True):
            nodes[name] = column
        nodes["parent"][0] = -1
        inner = np.flatnonzero(nodes["left"] >= 0)
        nodes["parent"][self.nodes[inner, :2]] = inner[:, None]
        rows, points = self.rows, self.divergence.points(self.rows)
        # An earlier release's table may be less exact than searches now take it to be.
        if isinstance(_innermost(self.divergence), LogDet):
            table = self.divergence.tabulate(points, "rows")
            rows = rows if np.array_equal(table, rows) else table
        return Tree.fitted(nodes, rows, self.ids, points.shape[1])


def save(state: State, path: Path) -> None:
    header = {
        "format": FORMAT,
        "version": VERSION,
        "metric": _describe(state.divergence),
        "construction": state.construction,
        "leaf_size": state.leaf_size,
        "next_id": state.next_id,
        "dtype": state.dtype,
    }
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    arrays: dict[str, NDArray[Any]]
    arrays = {"header": text, "nodes": state.nodes, "ids": state.ids, "rows": state.rows}
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            entry = zipfile.ZipInfo(f"{name}.npy")
            used = _LOCAL_HEADER.size + len(entry.filename) + _ZIP64_FIELD_BYTES
            position = file.tell() if file.seekable() else 0
            padding = -(position + used + _PADDING_FIELD.size) % _ALIGNMENT
            entry.extra = _PADDING_FIELD.pack(_PADDING_TAG, padding) + bytes(padding)
            with archive.open(entry, "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)


def load(path: Path, mmap: bool, metric: Metric | None) -> State:
    given = None if metric is None else get_divergence(metric)
    with open(path, "rb") as file:
        try:
            return _read(file, mmap, given)
        except _RefusalError as error:
            raise ValueError(f"{os.fspath(path)} {error}") from None
        except MemoryError:
            raise
        except Exception as error:  # zipfile, json and NumPy each have several for bad bytes
            raise ValueError(
                f"{os.fspath(path)} is damaged, or is not a saved BallTree ({error}). Build and "
                "save the tree again."
            ) from error


class _RefusalError(Exception):
    """The file is sound, but cannot be opened like this."""


def _read(file: BinaryIO, mmap: bool, given: Divergence | None) -> State:
    with zipfile.ZipFile(file) as archive:
        header = json.loads(_member(file, archive, "header", False).tobytes())
        _require(header["format"] == FORMAT, "its header names another format")
        if header["version"] != VERSION:
            raise _RefusalError(
                f"has format version {header['version']}, but this release reads version "
                f"{VERSION}. Upgrade bregcore."
            )
        nodes, ids, rows = (_member(file, archive, name, mmap) for name in ("nodes", "ids", "rows"))
    _require(nodes.dtype.kind == ids.dtype.kind == "i" and rows.dtype.kind == "f", "wrong types")
    state = State(
        _divergence(header["metric"], given),
        header["construction"],
        header["leaf_size"],
        header["next_id"],
        header["dtype"],
        np.asarray(nodes, np.int64),
        as_floats(rows),
        np.require(ids, np.int64, ["C", "A"]),
    )
    _check_settings(state)
    _check_nodes(state.nodes, len(state.rows))
    _check_rows(state.rows, state.divergence)
    return state


def _member(file: BinaryIO, archive: zipfile.ZipFile, name: str, mmap: bool) -> NDArray[Any]:
    """One array, read or mapped, once its checksum has been verified."""
    entry = archive.getinfo(f"{name}.npy")
    _require(entry.compress_type == zipfile.ZIP_STORED, "it is compressed")
    _require(entry.file_size == entry.compress_size, f"{name} is shorter than it claims")
    with archive.open(entry) as member:
        while member.read(1 << 20):  # zipfile compares the CRC at the end
            pass
    file.seek(entry.header_offset)
    start = file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
    _require(npy.read_magic(file) == (1, 0), f"{name} is not in .npy format 1.0")
    shape, fortran_order, dtype = npy.read_array_header_1_0(file)
    size = entry.file_size - (file.tell() - start)
    plain = dtype.kind in "fiu" and not fortran_order
    _require(plain and size == prod(shape) * dtype.itemsize, f"{name} has a wrong type or length")
    if mmap and size:
        return np.asarray(np.memmap(file, dtype, "r", file.tell(), shape))
    return np.fromfile(file, dtype, prod(shape)).reshape(shape)


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _check_settings(state: State) -> None:
    _require(state.construction in CONSTRUCTIONS, "unknown construction")
    _require(state.dtype in ("float32", "float64"), "unknown dtype")
    _require(type(state.leaf_size) is int and 1 <= state.leaf_size <= LARGEST_LEAF, "bad leaf_size")
    _require(type(state.next_id) is int and 0 <= state.next_id < 2**47, "bad next_id")
    _require(state.rows.ndim == 2 and state.ids.shape == state.rows.shape[:1], "wrong shapes")
    in_order = np.concatenate([[-1], np.sort(state.ids), [state.next_id]])
    _require((in_order[1:] > in_order[:-1]).all(), "ids repeat or are out of range")


def _check_nodes(nodes: Indices, n_rows: int) -> None:
    """The kernels trust links and ranges, so these must be one tree that covers the rows."""
    _require(nodes.ndim == 2 and nodes.shape[1] == len(NODE_FIELDS) and len(nodes), "no nodes")
    children, starts, sizes = nodes[:, :2], nodes[:, 2], nodes[:, 3]
    inner = np.flatnonzero((children != -1).any(axis=1))
    pairs = children[inner]
    each_once = np.array_equal(np.sort(pairs, axis=None), np.arange(1, len(nodes)))
    _require(each_once and (pairs > inner[:, None]).all(), "its nodes are not a tree")
    _require((depths_of(children) >= 0).all(), "its tree is too deep")
    earlier, later = np.take_along_axis(pairs, np.argsort(starts[pairs], axis=1), 1).T
    _require(
        (starts[0], sizes[0]) == (0, n_rows)
        and ((min(n_rows, 1) <= sizes) & (sizes <= n_rows)).all()
        and (starts[earlier] == starts[inner]).all()
        and (starts[later] == starts[earlier] + sizes[earlier]).all()
        and (sizes[earlier] + sizes[later] == sizes[inner]).all(),
        "its nodes do not cover its rows",
    )


def _check_rows(rows: Array, divergence: Divergence) -> None:
    points = divergence.points(rows)
    columns = points.shape[1]
    _require(columns and divergence.n_columns in (None, columns), "wrong number of columns")
    divergence.domain.check(rows, divergence.name, "rows")
    if isinstance(divergence, BallDistance):
        _require(rows.dtype == np.float64 and (rows[:, -1] >= 0).all(), "bad radii")
        return
    step = max(1, len(rows) // _CHECKED_ROWS)
    saved, again = rows[::step], divergence.tabulate(as_floats(points[::step]), "rows")
    same = again.shape == saved.shape and again.dtype == saved.dtype
    if same and not isinstance(_innermost(divergence), LogDet):  # whose table is made anew
        scale = np.abs(saved).max(axis=1, keepdims=True)
        same = not (np.abs(again - saved) > _SAME_GENERATOR * scale).any()
    if not same:
        raise _RefusalError("was saved with another generator. Pass the same one as metric.")


def _innermost(divergence: Divergence) -> Divergence:
    return _innermost(divergence.base) if isinstance(divergence, Derived) else divergence


def _describe(divergence: Divergence) -> Any:
    """A name, or a class and its parameters. A user's own code is only noted."""
    kind = type(divergence)
    if type(NAMED.get(divergence.name)) is kind:
        return divergence.name
    if kind not in _PARAMETERS:
        return {"class": "user", "name": divergence.name}
    description = {"class": kind.__name__, "reversed": getattr(divergence, "is_reversed", False)}
    for name in _PARAMETERS[kind]:
        value = getattr(divergence, name)
        description[name] = _describe(value) if name == "base" else np.asarray(value).tolist()
    return description


def _divergence(description: Any, given: Divergence | None) -> Divergence:
    """The divergence that was described. One that is given must match."""
    if given is None:
        return _rebuilt(description)
    if given.name == "euclidean" and description == _describe(BallDistance()):
        return BallDistance()
    if _describe(given) != description:
        raise _RefusalError(
            f"was not saved with the metric {given.name}. Pass the one that it was built with, or "
            "none if that is built in."
        )
    return given


def _rebuilt(description: Any) -> Divergence:
    if isinstance(description, str):
        return get_divergence(description)
    if description["class"] == "user":
        raise _RefusalError(
            "was saved with a generator of your own, which a file cannot hold. Pass the same "
            "divergence again: BallTree.load(path, metric=...)."
        )
    kind = {kind.__name__: kind for kind in _PARAMETERS}[description["class"]]
    arguments = {name: description[name] for name in _PARAMETERS[kind]}
    if "base" in arguments:
        arguments["base"] = _rebuilt(arguments["base"])
    divergence: Divergence = kind(**arguments)
    return divergence.reversed() if description["reversed"] else divergence
