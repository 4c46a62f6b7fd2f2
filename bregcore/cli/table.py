"""Rows as read from a file, with what it takes to speak of them in the file's own terms."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bregcore.cli.console import counted, listed

Numbers = NDArray[np.intp]

_SMOOTHING = re.compile(r"KullbackLeibler\(smoothing=.*?\)(\.reversed\(\)|, with .* need be)?")


@dataclass(frozen=True)
class Reading:
    """The user's options on how to read a file. None means that the file decides."""

    key: str | None = None
    columns: str | None = None
    names: str | None = None
    separator: str | None = None
    header: bool | None = None
    skip: int = 0
    decimal: str | None = None


@dataclass(frozen=True)
class Table:
    values: Any  # an array or a sparse array, of shape (n, d)
    source: str
    rows: Numbers  # where each row is in the file: a line of text from 1, or an array's row from 0
    columns: Numbers  # where each column is in the file, from 1
    titles: list[str] | None = None
    names: NDArray[Any] | None = None
    row_word: str = "row"
    remarks: Sequence[str] = ()  # the choices that were made in reading it

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def row_labels(self) -> NDArray[Any]:
        return np.arange(len(self)) if self.names is None else self.names

    @property
    def column_labels(self) -> list[str]:
        return self.titles or [f"column {number}" for number in self.columns]

    def place(self, row: int, column: int | None = None) -> str:
        where = f"{self.row_word} {self.rows[row]}"
        if column is not None:
            where += ", " + column_name(column, self.titles, self.columns[column])
        return f"{where} of {self.source}"

    def describe(self) -> str:
        shape = f"{counted(len(self), 'row')} of {counted(len(self.columns), 'column')}"
        titles = f" ({listed(self.titles)})" if self.titles else ""
        return "; ".join([f"{self.source}: {shape}{titles}", *self.remarks])

    def aligned_with(self, other: "Table") -> Self:
        """This table with its columns in the other's order, if both have titles."""
        if self.titles is None or other.titles is None:
            return self
        own, wanted = list(map(folded, self.titles)), list(map(folded, other.titles))
        if own == wanted:
            return self
        if sorted(own) != sorted(set(wanted)):
            raise ValueError(
                f"{self.source} has the columns {listed(self.titles)}, but {other.source} has "
                f"{listed(other.titles)}. Give both the same titles, or choose with --columns."
            )
        position = {title: j for j, title in enumerate(own)}
        order = [position[title] for title in wanted]
        values, columns = self.values[:, order], self.columns[order]
        return replace(self, values=values, columns=columns, titles=other.titles)


@contextmanager
def located(**tables: Table) -> Iterator[None]:
    """Reword the library's refusals: "X[17, 3]" becomes "line 19, column 4 of rows.csv"."""

    def reword(match: re.Match[str]) -> str:
        table, indices = tables[match[1]], [int(i) for i in match.groups()[1:] if i]
        return table.place(*indices) if indices else table.source

    try:
        yield
    except ValueError as error:
        argument = rf"(?<![\w-])({'|'.join(tables)})(?:\[(\d+)(?:, (\d+))?\]|(?= has\b))"
        message = re.sub(argument, reword, str(error))
        message = _SMOOTHING.sub("--smoothing", message).replace("n_clusters is", "-k is")
        raise ValueError(message) from error


def column_name(j: int, titles: list[str] | None, number: int | None = None) -> str:
    """The column with the j-th title. Its `number` in the file is j + 1 unless it is given."""
    return f"column {number or j + 1}" + (f" ({titles[j]})" if titles and titles[j] else "")


def folded(title: str) -> str:
    return unicodedata.normalize("NFKC", title).strip().casefold()


def choose_columns(choice: str, option: str, width: int, titles: Sequence[str] = ()) -> list[int]:
    """Indices for a list such as "alpha,3,5-8,10-": titles, or positions that count from 1."""
    known = list(map(folded, titles))
    chosen: list[int] = []
    for item in [choice] if folded(choice) in known else choice.split(","):
        if known.count(folded(item)) > 1:
            raise ValueError(f"{option}: several columns are called {item!r}. Give its position.")
        if folded(item) in known:
            chosen.append(known.index(folded(item)))
            continue
        span = re.fullmatch(r"(\d+)(?:(-)(\d*))?", item.strip())
        first, last = (
            (int(span[1]), int(span[3] or (width if span[2] else span[1]))) if span else (0, 0)
        )
        if not 1 <= first <= last <= width:
            by_title = f"a title ({listed(list(titles))}) or " if titles else ""
            raise ValueError(
                f"{option}: there is no column {item!r}. Give {by_title}a position from 1 to "
                f"{width}."
            )
        chosen.extend(range(first - 1, last))
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"{option} names a column twice.")
    return chosen
