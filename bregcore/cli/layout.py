"""Working out from a text table's first rows which hold the header, the names and the numbers.

A choice is made only where the rows allow one reading, and is then reported. Otherwise the message
names the line and the option that settles it.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise, zip_longest

from bregcore.cli.console import counted, listed
from bregcore.cli.table import Reading, choose_columns, column_name, folded

# Meant as a number, even if it cannot be read as one: "1.5e3", but also "$1,200", "5 %", "3 kg".
# A column that holds any such cell is never taken for names or left out. Repeats are possessive,
# so that a long cell takes linear time.
NUMERIC = re.compile(r"\W*+\d[\d.,'’\s]*+(e[-+]?\d++)?(\W++|(?<=\s)[^\W\d]{1,3})?", re.IGNORECASE)
_MISSING = re.compile(r"\W*|[-+]?(nan|inf|infinity)|#?n/?a|null|none|#.*[!?]", re.IGNORECASE)
# Titles of columns that tell rows apart or class them, which are not coordinates even if numeric.
_LABEL_TITLE = re.compile(r"(.*[ _.])?id|index|name|sample|label|class|target|unnamed: 0")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}((,\d{3})+(\.\d*)?|(\.\d{3})+)")

Cells = Sequence[str]
Record = tuple[int, list[str]]  # a line, and its stripped cells with no empty ones at the end


@dataclass(frozen=True)
class Layout:
    separator: str
    first_line: int  # of the data
    width: int
    titles: list[str]  # of every column; empty if there is no header
    numbers: list[int]
    names: int | None
    empty: list[int]  # the columns that hold nothing in the rows that were judged
    decimal_comma: bool
    remarks: list[str]


def find_layout(head: list[Record], separator: str, reading: Reading) -> Layout:
    lengths = Counter(len(cells) for _, cells in head[1:] or head)
    width = max(lengths, key=lambda length: (lengths[length], length))

    # A title is a lone cell that is not a number.
    untitled = (i for i, (_, cells) in enumerate(head) if len(cells) > 1 or _has_number(cells))
    start = next(untitled, len(head) - 1) if width > 1 else 0
    remarks = [f"skipped the title on line {line}" for line, _ in head[:start]]

    (line, first), rest = head[start], head[start + 1 :]
    titles, below = [], _columns(rest, width)
    if _is_header(line, first, below) if reading.header is None else reading.header:
        titles = _titles(first, below, separator)
        if titles[0] == "#" and separator == " " and reading.header is None:
            raise ValueError(
                f"line {line} may be a comment, or titles of which '#' is the first. Pass "
                f"--skip {line} or --header."
            )
        remarks.append(f"header on line {line}")
        start += 1
    if len(titles or first) < width and (titles or not _has_number(first)):
        full = next(line for line, cells in rest if len(cells) == width)
        raise ValueError(
            f"line {line} has {counted(len(first), 'cell')}, but line {full} has {width}. If the "
            f"table starts there, pass --skip {full - 1}; if numbers have commas in them, put "
            "them in quotes."
        )
    body, width = head[start:], max(width, len(titles))
    if not body:
        raise ValueError(f"there are no rows below the header on line {line}.")

    line, first = body[0]
    columns = below if titles and len(below) == width else _columns(body, width)
    empty = [j for j in range(width) if not any(columns[j])]
    numbers, names, left_out = _roles(columns, empty, titles, reading)
    if not numbers:
        raise ValueError(
            f"found no column of numbers: line {line} is {listed(first)[:80]!r}. "
            "See --separator and --columns."
        )
    if names is not None:
        remarks.append(f"names from {column_name(names, titles)}")
    if left_out:
        remarks.append(f"left out {listed([column_name(j, titles) for j in left_out])}")
    cells = list(chain.from_iterable(columns[j] for j in numbers))
    if decimal_comma := (reading.decimal or _decimal_mark(cells, body, separator)) == "comma":
        remarks.append("decimal commas")
    return Layout(separator, line, width, titles, numbers, names, empty, decimal_comma, remarks)


def _columns(records: list[Record], width: int) -> list[Cells]:
    """The first `width` columns, in which the short rows have empty cells."""
    padded = zip_longest(*(cells for _, cells in records), [""] * width, fillvalue="")
    return [column[:-1] for column in islice(padded, width)]


def _has_number(cells: Cells) -> bool:
    return any(map(NUMERIC.fullmatch, cells))


def _is_text(cells: Cells) -> bool:
    return not _has_number(cells) and not all(map(_MISSING.fullmatch, cells))


def _is_header(line: int, first: list[str], below: list[Cells]) -> bool:
    """Whether the first row has words where the columns below it have numbers."""
    numeric, width = [j for j, column in enumerate(below) if _has_number(column)], len(below)
    if not numeric:
        return _is_text(first)
    above = [first[j] for j in numeric if j < len(first)]
    unnamed_frame = width > 2 and first == ["", *_positions(width - 1)]  # as pandas writes it
    if _is_text(above) or unnamed_frame:
        return True
    titles_the_names = 0 not in numeric and _LABEL_TITLE.fullmatch(folded(first[0]))
    if titles_the_names or _may_be_numbered(above, [below[j] for j in numeric]):
        raise ValueError(
            f"line {line} ({listed(first)}) may be the titles of the columns or a row "
            "of data. Pass --header or --no-header."
        )
    return False


def _may_be_numbered(above: list[str], below: list[Cells]) -> bool:
    """Whether a row of numbers looks like titles: positions, wavelengths or years."""
    if not all(map(str.isdecimal, above)) or any(int(a) >= int(b) for a, b in pairwise(above)):
        return False
    stands_out = not any(all(map(str.isdecimal, row)) for row in zip(*below, strict=True))
    if above == _positions(len(above)):
        return len(above) > 2 or (len(above) == 2 and stands_out)
    return len(above) > 2 and len(below[0]) > 2 and stands_out


def _positions(n: int) -> list[str]:
    return list(map(str, range(n)))


def _titles(cells: list[str], below: list[Cells], separator: str) -> list[str]:
    width, names = len(below), list(below[0])
    if cells[0] == "#" and len(cells) > width:  # numpy.savetxt marks its header as a comment
        return cells[1:]
    titles = [cells[0].removeprefix("# "), *cells[1:]]
    untitled_first = len(titles) == width - 1 and separator in " \t"  # as R leaves its row names
    if untitled_first and (_is_text(names) or names == _positions(len(names) + 1)[1:]):
        return ["", *titles]
    return titles


def _roles(
    columns: list[Cells], empty: list[int], titles: list[str], reading: Reading
) -> tuple[list[int], int | None, list[int]]:
    """The columns of numbers, the column of names, and those that were left out unasked."""
    width = len(columns)
    text = [j for j in range(width) if _is_text(columns[j])]
    titled = [
        j
        for j, title in enumerate(map(folded, titles))
        if _LABEL_TITLE.fullmatch(title) or (j == 0 and title in ("", "#"))
    ]
    labels = sorted({*text, *titled})
    blank = [j for j in empty if not (titles and titles[j])]
    numbers = sorted(set(range(width)).difference(labels, blank))
    if reading.columns is not None:
        numbers = choose_columns(reading.columns, "--columns", width, titles)
    if reading.names is None:
        names = next((j for j in labels if j not in numbers and j not in empty), None)
    else:
        names, *more = choose_columns(reading.names, "--names", width, titles)
        if more:
            raise ValueError("--names takes one column.")
        numbers = [j for j in numbers if j != names]
    left_out = [j for j in labels if j != names and reading.columns is None]
    return numbers, names, left_out


def _decimal_mark(cells: Cells, body: list[Record], separator: str) -> str:
    """Point or comma. A mark that only ever stands where one for thousands would is in doubt."""
    suspects = cells if "," in "".join(cells) else []  # one search is quicker than many
    marked = with_commas = [cell for cell in suspects if "," in cell and NUMERIC.fullmatch(cell)]
    # Points part thousands only in the regions that avoid commas between cells. A table that is
    # merely rounded to three places has no bare whole numbers.
    if not with_commas and separator != "," and any(map(str.isdecimal, cells)):
        marked = [cell for cell in cells if "." in cell]
    mark = "comma" if with_commas else "point"
    if marked and all(map(_THOUSANDS.fullmatch, marked)):
        line, cell = next((line, marked[0]) for line, row in body if marked[0] in row)
        raise ValueError(
            f"line {line}: the {mark} in {cell!r} may separate thousands. Save the numbers without "
            f"such separators, or pass --decimal {mark} if it is a decimal mark."
        )
    return mark
