"""Reading CSV and its relatives, a batch of lines at a time. `layout` says what is where.

NumPy reads the batches that are plain. The csv module, which is slower, splits the first rows for
`layout`, and any batch that NumPy refuses, so as to read it or to say what is wrong.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, filterfalse, islice, tee
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from bregcore.cli.console import counted, progress
from bregcore.cli.layout import NUMERIC, Layout, Record, find_layout
from bregcore.cli.table import Reading, Table, column_name, folded

Rows = tuple[NDArray[np.intp], NDArray[np.float64], list[str]]  # their lines, numbers and names

# In the order that settles a tie: "1,5;2,5" has two numbers when split at either mark.
_SEPARATORS = "\t;,| "
# The separator is judged on the starts of the first lines, which reach past any title.
_OPENING_LINES, _OPENING_CHARACTERS = 30, 2000
# The layout is judged on the first rows, until there are this many of them and of their cells.
_HEAD_ROWS, _HEAD_CELLS = 10, 50_000
_BATCH_CHARACTERS = 1 << 17  # a batch's strings stay in the cache
_SLOW_CHARACTERS = 50_000_000  # about a second of reading
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?")


def read_delimited(file: IO[bytes], source: str, reading: Reading) -> Table:
    size, parts = file.seek(0, io.SEEK_END), []
    text = io.TextIOWrapper(file, "utf-8-sig")
    try:
        layout = _judge_layout(text, reading)
        with progress(size, "reading", worthwhile=size > _SLOW_CHARACTERS) as bar:
            for first, batch in _batches(text, layout):
                try:
                    parts.append(_read_plain(batch, first, layout))
                except ValueError:
                    parts.append(_read_by_cell(batch, first, layout))
                bar.advance(len(batch))
    except UnicodeDecodeError as error:
        raise ValueError("it is not UTF-8 text. Save it as CSV in UTF-8, .npy or .npz.") from error

    rows, numbers, names = zip(*parts, strict=True)
    table = Table(
        np.concatenate(numbers),
        source,
        rows=np.concatenate(rows),
        columns=np.array(layout.numbers) + 1,
        titles=[layout.titles[j] for j in layout.numbers] if layout.titles else None,
        names=None if layout.names is None else np.fromiter(map(str.strip, chain(*names)), object),
        row_word="line",
        remarks=layout.remarks,
    )
    _refuse_totals(table)
    return table


def _from_line(text: io.TextIOWrapper, line: int) -> io.TextIOWrapper:
    text.seek(0)
    next(islice(text, line - 1, line - 1), None)  # passes over the lines before it
    return text


def _judge_layout(text: io.TextIOWrapper, reading: Reading) -> Layout:
    filled = filterfalse(str.isspace, _from_line(text, first := reading.skip + 1))
    opening = [line[:_OPENING_CHARACTERS] for line in islice(filled, _OPENING_LINES)]
    separator = reading.separator or max(_SEPARATORS, key=lambda s: _count_numbers(opening, s))
    records = _records(_from_line(text, first), first, separator)
    head, n_cells = [], 0
    for record in records:
        head.append(record)
        n_cells += len(record[1])
        if n_cells >= _HEAD_CELLS and len(head) >= _HEAD_ROWS:
            break
    if not head:
        raise ValueError("it has no rows.")
    layout = find_layout(head, separator, reading)

    # A column that is empty so far is judged by its first cell, however late that comes.
    empty, late = set(layout.empty), []
    while empty and (row := next(records, None)):
        if found := {j for j in empty if any(row[1][j : j + 1])}:
            late.append(row)
            empty -= found
    return find_layout(head + late, separator, reading) if late else layout


def _batches(text: io.TextIOWrapper, layout: Layout) -> Iterator[tuple[int, str]]:
    """Runs of the table's lines that end outside any quotes, each with its first's number."""
    _from_line(text, first := layout.first_line)
    while batch := text.read(_BATCH_CHARACTERS) + text.readline():
        before, quote, _ = batch.rpartition('"')
        if quote and before[-1:] in f'{layout.separator} \n"':  # it may open a cell, or be doubled
            batch = _with_rest_of_row(batch, text, layout.separator)
        yield first, batch
        first += batch.count("\n")


def _with_rest_of_row(batch: str, text: io.TextIOWrapper, separator: str) -> str:
    lines = io.StringIO(batch).readlines()
    read, kept = tee(chain(lines, iter(text.readline, "")))
    reader = csv.reader(read, delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):  # which reading the batch will report
        any(reader.line_num >= len(lines) for _ in reader)
    return "".join(islice(kept, max(len(lines), reader.line_num)))


def _count_numbers(lines: list[str], separator: str) -> int:
    rows = (csv.reader([line], delimiter=separator, skipinitialspace=True) for line in lines)
    cells = chain.from_iterable(map(next, rows))
    return sum(bool(NUMERIC.fullmatch(cell.strip())) for cell in cells)


def _records(lines: Iterable[str], first: int, separator: str) -> Iterator[Record]:
    """The rows that are not empty, each with the line on which it starts."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = first
    try:
        for row in reader:
            cells = list(map(str.strip, row))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        raise ValueError(f"line {line} cannot be split: {error}. Check its quotes.") from None


def _read_plain(batch: str, first: int, layout: Layout) -> Rows:
    """Lines that each hold one whole row. Any others are a ValueError."""
    lines, spaced = batch.rstrip("\n ").split("\n"), layout.separator == " "
    if lines[0].endswith(layout.separator):
        lines = [line.rstrip(layout.separator) for line in lines]
    # NumPy would keep a quote that follows a space.
    if not lines[0].strip() or (not spaced and '"' in batch and ' "' in batch):
        raise ValueError
    names: list[str] = []
    converters: dict[Any, Any] = dict.fromkeys(set(range(layout.width)) - set(layout.numbers), len)
    if layout.decimal_comma:
        converters |= dict.fromkeys(layout.numbers, _comma_float)
    if layout.names is not None:
        converters[layout.names] = names.append
    values = np.loadtxt(
        lines,
        delimiter=None if spaced else layout.separator,
        quotechar='"',
        comments=None,
        converters=converters,
        encoding=None,
        ndmin=2,
    )
    if values.shape != (len(lines), layout.width):
        raise ValueError
    return first + np.arange(len(lines)), values.take(layout.numbers, axis=1), names


def _read_by_cell(batch: str, first: int, layout: Layout) -> Rows:
    parse = _comma_float if layout.decimal_comma else float
    filled, values, names = [], [], []
    for line, cells in _records(io.StringIO(batch), first, layout.separator):
        if len(cells) > layout.width:
            raise ValueError(
                f"line {line} has {len(cells)} cells, but the table has "
                f"{counted(layout.width, 'column')}. Put quotes around any cell that holds the "
                "separator."
            )
        cells += [""] * (layout.width - len(cells))
        filled.append(line)
        if layout.names is not None:
            names.append(cells[layout.names])
        for j in layout.numbers:
            try:
                values.append(parse(cells[j]))
            except ValueError:
                raise _not_a_number(line, cells, j, layout) from None
    return np.array(filled, np.intp), np.reshape(values, (-1, len(layout.numbers))), names


def _comma_float(cell: str) -> float:
    if "." in cell:
        raise ValueError(cell)
    return float(cell.replace(",", "."))


def _not_a_number(line: int, cells: list[str], j: int, layout: Layout) -> ValueError:
    cell, where = cells[j], f"line {line}, {column_name(j, layout.titles)}"
    way_out = "Correct it, or set that column aside with --names or --columns."
    if len(filled := [text for text in cells if text]) == 1 < layout.width - 1:
        return ValueError(
            f"line {line} holds only {filled[0][:40]!r}. Delete it, or fill in the rest."
        )
    if not cell:
        return ValueError(f"{where} is empty. Fill it in, drop that row, or see --columns.")
    if layout.decimal_comma and "." in cell:
        way_out = "The file has decimal commas, so save it with no points in its numbers."
    elif NUMERIC.fullmatch(cell):
        way_out = "Save plain numbers, with no units or thousands separators"
        way_out += ", or pass --decimal comma." if "," in cell and not layout.decimal_comma else "."
    elif line == layout.first_line and layout.titles:
        way_out += f" If this line holds units, delete it; if titles, pass --skip {line - 1}."
    elif line == layout.first_line:
        way_out += " If this line is the header, pass --header; if it is above it, see --skip."
    return ValueError(f"{where}: {cell[:40]!r} is not a number. {way_out}")


def _refuse_totals(table: Table) -> None:
    if table.names is None or len(table) < 3:
        return
    name, values = folded(table.names[-1]), table.values
    with np.errstate(all="ignore"):
        unnamed_sum = not name and np.allclose(values[-1], values[:-1].sum(axis=0), atol=0)
    if unnamed_sum or _TOTAL.fullmatch(name):
        raise ValueError(
            f"line {table.rows[-1]} looks like a row of totals. Delete it, or give it another "
            "name if it is data."
        )
