"""Working out from a text table's first rows which hold the header, the names and the numbers.

A choice is made only where the rows allow one reading, and is then reported. Otherwise the message
names the line and the option that settles it.
"""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from bregcore.cli.console import counted, listed
from bregcore.cli.table import Reading, choose_columns, column_name, folded

# Meant as a number, even if it cannot be read as one: "1.5e3", but also "$1,200", "5 %", "3 kg".
# A column that holds any such cell is never taken for names or left out.
NUMERIC = re.compile(r"\W*\d[\d.,'’\s]*(e[-+]?\d+)?(\W+|\s[^\W\d]{1,3})?", re.IGNORECASE)
_MISSING = re.compile(r"\W*|[-+]?(nan|inf|infinity)|#?n/?a|null|none|#.*[!?]", re.IGNORECASE)
# Titles of columns that tell rows apart or class them, which are not coordinates even if numeric.
_LABEL_TITLE = re.compile(r"(.*[ _.])?id|index|name|sample|label|class|target|unnamed: 0")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")


class Record(NamedTuple):
    line: int
    cells: list[str]  # with no empty ones at the end


@dataclass(frozen=True)
class Layout:
    start: int  # the index of the first record that is data
    width: int
    titles: list[str]  # of every column; empty if there is no header
    numbers: list[int]
    names: int | None
    decimal_comma: bool
    remarks: tuple[str, ...]


def find_layout(head: list[Record], separator: str, reading: Reading) -> Layout:
    head = [Record(line, [cell.strip() for cell in cells]) for line, cells in head]
    lengths = Counter(len(cells) for _, cells in head[1:] or head)
    width = max(lengths, key=lambda length: (lengths[length], length))

    start = 0
    while width > 1 and start < len(head) - 1 and _is_title(head[start].cells):
        start += 1
    remarks = [f"skipped the title on line {line}" for line, _ in head[:start]]

    first, rest = head[start], head[start + 1 :]
    titles: list[str] = []
    if _is_header(first, rest, width) if reading.header is None else reading.header:
        titles = _titles(first.cells, width, separator)
        remarks.append(f"header on line {first.line}")
        start += 1
    if len(titles or first.cells) < width and (titles or not _has_number(first.cells)):
        line = next(line for line, cells in rest if len(cells) == width)
        raise ValueError(
            f"line {first.line} has {counted(len(first.cells), 'cell')}, but line {line} has "
            f"{width}. If the table starts there, pass --skip {line - 1}; if numbers have "
            "commas in them, put them in quotes."
        )
    body, width = head[start:], max(width, len(titles))
    if not body:
        raise ValueError(f"there are no rows below the header on line {first.line}.")

    numbers, names, left_out = _roles(body, width, titles, reading)
    called = [column_name(j + 1, titles[j] if titles else None) for j in range(width)]
    if names is not None:
        remarks.append(f"names from {called[names]}")
    if left_out:
        remarks.append(f"left out {listed([called[j] for j in left_out])}")
    decimal_comma = reading.decimal_comma or _has_decimal_commas(body, numbers)
    if decimal_comma:
        remarks.append("decimal commas")
    return Layout(start, width, titles, numbers, names, decimal_comma, tuple(remarks))


def _column(records: list[Record], j: int) -> list[str]:
    return [cells[j] for _, cells in records if j < len(cells)]


def _has_number(cells: list[str]) -> bool:
    return any(map(NUMERIC.fullmatch, cells))


def _is_text(cells: list[str]) -> bool:
    return not _has_number(cells) and not all(map(_MISSING.fullmatch, cells))


def _is_title(cells: list[str]) -> bool:
    return len(cells) == 1 and not _has_number(cells)


def _is_header(first: Record, rest: list[Record], width: int) -> bool:
    """Whether the first row has words where the others have numbers."""
    numeric = [j for j in range(width) if _has_number(_column(rest, j))]
    above = [first.cells[j] for j in numeric if j < len(first.cells)]
    if _is_text(above if numeric else first.cells):
        return True
    from_zero = [str(j) for j in range(width)]
    if width > 2 and first.cells == ["", *from_zero[:-1]]:  # as pandas writes an unnamed frame
        return True

    # Columns may be titled with their positions, or with wavelengths or years.
    rising = all(map(str.isdecimal, above)) and all(int(a) < int(b) for a, b in pairwise(above))
    if rising and len(above) > 1:
        whole = any(
            all(_column([row], j)[0].isdecimal() for j in numeric if j < len(row.cells))
            for row in rest
        )
        positions = above == from_zero[: len(above)]
        unlike_the_rest = not whole and len(rest) > 2
        doubtful = (positions or unlike_the_rest) if len(above) > 2 else positions and not whole
    else:
        doubtful = False
    titled = 0 not in numeric and _LABEL_TITLE.fullmatch(folded(first.cells[0]))
    if numeric and (doubtful or titled):
        raise ValueError(
            f"line {first.line} ({listed(first.cells)}) may be the titles of the columns or a row "
            "of data. Pass --header or --no-header."
        )
    return False


def _titles(cells: list[str], width: int, separator: str) -> list[str]:
    if cells[0] == "#" and len(cells) > width:  # numpy.savetxt marks its header as a comment
        return cells[1:]
    titles = [cells[0].removeprefix("# "), *cells[1:]]
    if len(titles) == width - 1 and separator in " \t":  # R gives row names no title
        return ["", *titles]
    return titles


def _roles(
    body: list[Record], width: int, titles: list[str], reading: Reading
) -> tuple[list[int], int | None, list[int]]:
    """The columns of numbers, the column of names, and those that were left out unasked."""
    text = [j for j in range(width) if _is_text(_column(body, j))]
    titled = [
        j
        for j, title in enumerate(map(folded, titles))
        if _LABEL_TITLE.fullmatch(title) or (j == 0 and title in ("", "#"))
    ]
    labels = sorted({*text, *titled})
    filled = [j for j in range(width) if any(_column(body, j)) or (titles and titles[j])]

    numbers = [j for j in filled if j not in labels]
    if reading.columns is not None:
        numbers = choose_columns(reading.columns, "--columns", width, titles)
    if reading.names is None:
        names = next((j for j in labels if j not in numbers and any(_column(body, j))), None)
    else:
        names, *more = choose_columns(reading.names, "--names", width, titles)
        if more:
            raise ValueError("--names takes one column.")
        numbers = [j for j in numbers if j != names]
    if not numbers:
        raise ValueError(
            f"found no column of numbers: line {body[0].line} is {listed(body[0].cells)[:80]!r}. "
            "See --separator and --columns."
        )
    left_out = [j for j in labels if j != names and reading.columns is None]
    return numbers, names, left_out


def _has_decimal_commas(body: list[Record], numbers: list[int]) -> bool:
    with_commas = [
        (line, cells[j])
        for line, cells in body
        for j in numbers
        if j < len(cells) and "," in cells[j] and NUMERIC.fullmatch(cells[j])
    ]
    if with_commas and all(_THOUSANDS.fullmatch(cell) for _, cell in with_commas):
        line, cell = with_commas[0]
        raise ValueError(
            f"line {line}: the comma in {cell!r} may separate thousands. Save the numbers without "
            "such separators, or pass --decimal-comma if it is a decimal mark."
        )
    return bool(with_commas)
