"""Writing a command's result as CSV, JSON, NumPy or a report, to standard output or a file."""

import io
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bregcore._files import atomic_write
from bregcore._text import printable
from bregcore.cli.console import progress

_BATCH_CELLS = 100_000
_SLOW_CELLS = 2_000_000  # about a second of writing
# Any unknown suffix gets CSV, but the programs that open these would call that damaged.
_FOREIGN_SUFFIXES = (".xlsx", ".xls", ".ods", ".parquet", ".h5", ".mat", ".mtx", ".gz", ".zip")
_REPORT_DIGITS = 12  # enough to show a gap of 1e-9


@dataclass(frozen=True)
class Result:
    """What a command found, in each of the forms that it can be asked for."""

    document: dict[str, Any]  # for JSON and .npz
    columns: Mapping[Any, NDArray[Any]]  # for CSV, by title; a matrix, by a tuple of titles
    draw: Callable[[Any], object]  # on a `Picture`
    report: list[str] | None = None  # for a person; it replaces CSV unless that is asked for
    array: NDArray[Any] | None = None  # for .npy


def check_destinations(output: str | None, picture: str | None, inputs: list[str]) -> None:
    """Refuse, before any work is done, to write over an input or where no file can be."""
    outputs = [path for path in (output, picture) if path is not None]
    if len({os.path.realpath(path) for path in outputs}) < len(outputs):
        raise ValueError("-o and --plot name the same file. Give each its own.")
    if output is not None and (suffix := Path(output).suffix.lower()) in _FOREIGN_SUFFIXES:
        raise ValueError(f"-o cannot write {suffix} files. Use .csv, .tsv, .json, .npz or .npy.")
    for path in outputs:
        if os.path.isdir(path) or not os.path.basename(path):
            raise ValueError(f"cannot write {path!r}: it is a folder. Give a file's name.")
        if not os.path.isdir(folder := os.path.dirname(path) or "."):
            raise ValueError(f"cannot write {path}: there is no folder {folder}.")
        if os.path.isfile(path) and any(_is_same_file(path, source) for source in inputs):
            raise ValueError(f"will not write over the input, {path}. Choose another name.")


def _is_same_file(path: str, source: str) -> bool:
    with suppress(OSError):
        return os.path.samestat(os.stat(path), os.stat(0 if source == "-" else source))
    return False


def write(result: Result, path: str | None, as_json: bool) -> None:
    suffix = ".json" if as_json else Path(path or "").suffix.lower()
    if path is None:
        if sys.stdout is None:
            raise BrokenPipeError
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale
        sys.stdout.writelines(_texts(result, suffix, show_progress=not sys.stdout.isatty()))
        sys.stdout.flush()
        return
    with atomic_write(path) as file:
        if suffix == ".npy":
            np.save(file, np.asarray(result.array))
        elif suffix == ".npz":
            np.savez(file, **_arrays(result.document))
        else:
            file.writelines(text.encode() for text in _texts(result, suffix, show_progress=True))


def _texts(result: Result, suffix: str, show_progress: bool) -> Iterator[str]:
    if suffix == ".json":
        return chain(_json(result.document, show_progress), "\n")
    if result.report is not None and suffix not in (".csv", ".tsv"):
        return (printable(line).rstrip() + "\n" for line in result.report)
    return _csv(result, "\t" if suffix == ".tsv" else ",", show_progress)


def aligned(rows: Sequence[Sequence[Any]]) -> list[str]:
    """Lines of a report, in columns."""
    cells = [
        [f"{cell:.{_REPORT_DIGITS}g}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)) for row in cells]


def _csv(result: Result, separator: str, show_progress: bool) -> Iterator[str]:
    field = lru_cache(_BATCH_CELLS, typed=True)(partial(_field, separator=separator))
    titles = list(chain(*(key if isinstance(key, tuple) else [key] for key in result.columns)))
    columns = list(result.columns.values())
    yield separator.join(map(field, titles)) + "\n"
    for span in _batches(len(columns[0]), len(titles), show_progress):
        parts = [_spelled(column[span], separator, field) for column in columns]
        yield "\n".join(map(separator.join, zip(*parts, strict=True))) + "\n"


def _field(cell: Any, separator: str) -> str:
    """Text that a spreadsheet will not split or run as a formula, nor a terminal obey."""
    if not isinstance(cell, str):
        return str(cell)
    text = "'" * cell.lstrip().startswith(("=", "+", "-", "@")) + printable(cell, keep="\t\n")
    needs_quotes = separator in text or '"' in text or "\n" in text
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text


def _json(value: Any, show_progress: bool) -> Iterator[str]:
    """Strict JSON, with a matrix's rows on lines of their own."""
    if isinstance(value, dict):
        for position, (key, item) in enumerate(value.items()):
            yield f"{',' if position else '{'}\n{json.dumps(key)}: "
            yield from _json(item, show_progress)
        yield "\n}"
        return
    array = np.asarray(value)
    rows = np.atleast_2d(array)
    yield "[" * array.ndim
    for span in _batches(len(rows), rows.shape[1], show_progress):
        text = "],\n[" * bool(span.start) + "],\n[".join(_spelled(rows[span], ", ", json.dumps))
        yield text.replace("inf", '"Infinity"') if array.dtype.kind == "f" else text
    yield "]" * array.ndim


def _batches(n_rows: int, width: int, show_progress: bool) -> Iterator[slice]:
    step, slow = max(1, _BATCH_CELLS // width), n_rows * width > _SLOW_CELLS
    with progress(n_rows, "writing", worthwhile=show_progress and slow) as bar:
        for start in range(0, n_rows, step):
            yield slice(start, start + step)
            bar.advance(step)


def _spelled(block: NDArray[Any], separator: str, spell: Callable[[Any], str]) -> Iterator[str]:
    """A text for each row. Numbers get the fewest digits that restore them; the rest, `spell`."""
    if block.dtype == np.float32:  # as a Python float, 0.1 would become 0.10000000149
        cells = map(str, block.ravel())
    else:
        cells = map(repr if block.dtype.kind in "fiu" else spell, block.ravel().tolist())
    if block.ndim == 1:
        return cells
    return map(separator.join, zip(*[cells] * block.shape[1], strict=True))


def _arrays(document: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """The document as flat arrays that load without pickle."""
    arrays: dict[str, Any] = {}
    for key, value in document.items():
        if isinstance(value, dict):
            arrays |= _arrays(value, f"{prefix}{key}.")
        elif value is not None:
            array = np.asarray(value)
            arrays[prefix + key] = array.astype(str) if array.dtype.kind == "O" else array
    return arrays
