"""Reading CSV and its relatives. The csv module splits the text; `layout` says what is where."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from bregcore.cli.console import counted, progress
from bregcore.cli.layout import NUMERIC, Layout, Record, find_layout
from bregcore.cli.table import Reading, Table, column_name, folded

# In the order that settles a tie: "1,5;2,5" has two numbers when split at either mark.
_SEPARATORS = "\t;,| "
# The separator is judged on the starts of the first lines, which reach past any title.
_LINES_FOR_SEPARATOR, _CHARACTERS_FOR_SEPARATOR = 30, 2000
# Cells are Python strings only a batch at a time. The first batch also decides the layout.
_BATCH_CELLS = 50_000
_FEWEST_BATCH_ROWS = 10
_SLOW_CHARACTERS = 20_000_000  # about a second of reading
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?")


def read_delimited(lines: Iterable[str], size: int, source: str, reading: Reading) -> Table:
    """The table in these lines of text, which are about `size` characters in all."""
    with progress(size, "reading", worthwhile=size > _SLOW_CHARACTERS) as bar:
        lines = islice(lines, reading.skip, None)
        opening = _opening(lines)
        separator = reading.separator or max(_SEPARATORS, key=lambda s: _count_numbers(opening, s))
        batches = _batches(_records(chain(opening, lines), separator, reading.skip))
        if not (head := next(batches, None)):
            raise ValueError("it has no rows.")
        layout = find_layout(head, separator, reading)

        blocks, rows, names = [], [], []
        for batch in chain([head[layout.start :]], batches):
            blocks.append(_numbers(batch, layout, head[layout.start].line))
            rows.append(np.array([line for line, _ in batch]))
            if layout.names is not None:
                names += [cells[layout.names].strip() for _, cells in batch]
            bar.advance(len(batch) * len(separator.join(batch[-1].cells)))

    table = Table(
        np.concatenate(blocks),
        source,
        rows=np.concatenate(rows),
        columns=np.array(layout.numbers) + 1,
        titles=[layout.titles[j] for j in layout.numbers] if layout.titles else None,
        names=np.array(names, object) if names else None,
        row_word="line",
        remarks=layout.remarks,
    )
    _refuse_totals(table)
    return table


def _opening(lines: Iterator[str]) -> list[str]:
    opening, filled = [], 0
    while filled < _LINES_FOR_SEPARATOR and (line := next(lines, None)):
        opening.append(line)
        filled += not line.isspace()
    return opening


def _count_numbers(lines: list[str], separator: str) -> int:
    starts = ([line[:_CHARACTERS_FOR_SEPARATOR]] for line in lines)
    rows = (next(csv.reader(start, delimiter=separator, skipinitialspace=True)) for start in starts)
    return sum(bool(NUMERIC.fullmatch(cell.strip())) for cell in chain.from_iterable(rows))


def _records(lines: Iterable[str], separator: str, skipped: int) -> Iterator[Record]:
    """The rows that are not empty, each with the line on which it starts."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield Record(line, cells)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line} cannot be split: {error}. Check its quotes.") from None


def _batches(records: Iterator[Record]) -> Iterator[list[Record]]:
    batch, n_cells = [], 0
    for record in records:
        batch.append(record)
        n_cells += len(record.cells)
        if n_cells >= _BATCH_CELLS and len(batch) >= _FEWEST_BATCH_ROWS:
            yield batch
            batch, n_cells = [], 0
    if batch:
        yield batch


def _numbers(batch: list[Record], layout: Layout, first_line: int) -> NDArray[np.float64]:
    """The batch's numbers. Short rows are filled out with empty cells, in place."""
    for line, cells in batch:
        if len(cells) > layout.width:
            raise ValueError(
                f"line {line} has {len(cells)} cells, but the table has "
                f"{counted(layout.width, 'column')}. Put quotes around any cell that holds the "
                "separator."
            )
        cells += [""] * (layout.width - len(cells))

    parse = _comma_float if layout.decimal_comma else float
    picked = map(itemgetter(*layout.numbers), (cells for _, cells in batch))
    flat = chain.from_iterable(picked) if len(layout.numbers) > 1 else picked
    values: list[float] = []
    try:
        values.extend(map(parse, flat))
    except ValueError:
        row, column = divmod(len(values), len(layout.numbers))
        raise _not_a_number(batch[row], layout.numbers[column], layout, first_line) from None
    return np.array(values).reshape(len(batch), -1)


def _comma_float(cell: str) -> float:
    if "." in cell:
        raise ValueError(cell)
    return float(cell.replace(",", "."))


def _not_a_number(record: Record, j: int, layout: Layout, first_line: int) -> ValueError:
    cell = record.cells[j].strip()
    where = f"line {record.line}, {column_name(j + 1, layout.titles[j] if layout.titles else None)}"
    way_out = "Correct it, or set that column aside with --names or --columns."
    if len(filled := [text for text in record.cells if text]) == 1 < layout.width - 1:
        return ValueError(
            f"line {record.line} holds only {filled[0][:40]!r}. Delete it, or fill in the rest."
        )
    if not cell:
        return ValueError(f"{where} is empty. Fill it in, drop that row, or see --columns.")
    if layout.decimal_comma and "." in cell:
        way_out = "The file has decimal commas, so save it with no points in its numbers."
    elif NUMERIC.fullmatch(cell):
        way_out = "Save plain numbers, with no units or thousands separators"
        way_out += ", or pass --decimal comma." if "," in cell and not layout.decimal_comma else "."
    elif record.line == first_line and layout.titles:
        way_out += (
            f" If this line holds units, delete it; if titles, pass --skip {record.line - 1}."
        )
    elif record.line == first_line:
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
