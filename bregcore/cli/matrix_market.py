"""Reading Matrix Market files.

SciPy does the reading, but it ignores what follows a number ("1,5" becomes 1), and it crashes on a
NUL, an unended last line or an empty array. So the text is checked first.
"""

import io
import re
from itertools import filterfalse
from typing import IO, Any

import scipy

_TO_ZEROS = str.maketrans("123456789", "0" * 9)
_WHOLE = r"-?\d{1,18}"  # fits in 64 bits
_REAL = r"-?(?:(?:\d++\.?\d*+|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf|infinity))"
_VALUES = {
    "real": [_REAL],
    "double": [_REAL],
    "integer": [_WHOLE],
    "unsigned-integer": [_WHOLE],
    "pattern": [],
}


def read_matrix_market(file: IO[bytes]) -> Any:
    text = io.TextIOWrapper(file, "utf-8-sig", "replace").read() + "\n"
    if not (sizes := re.search(r"^[ \t]*\d.*\n", text, re.MULTILINE)):
        raise ValueError("it has no line that gives the matrix's size.")
    n, d, _, layout, field, symmetry = scipy.io.mminfo(io.BytesIO(text[: sizes.end()].encode()))
    if field not in _VALUES:
        raise ValueError(f"it must hold real numbers, but its type is {field}.")
    if not (n and d) or (symmetry != "general" and n != d):
        raise ValueError(f"a {symmetry} matrix of {n} by {d} is not a table of rows.")

    parts = [_WHOLE, _WHOLE] * (layout == "coordinate") + _VALUES[field]
    entry = re.compile(r"[ \t]*+(?:" + r"[ \t]+".join(parts) + r")?[ \t]*", re.ASCII)
    # With every digit a zero, even millions of lines come in only a few shapes.
    shapes = text[sizes.end() :].translate(_TO_ZEROS).split("\n")
    if bad := next(filterfalse(entry.fullmatch, dict.fromkeys(shapes)), None):
        line = text.count("\n", 0, sizes.end()) + shapes.index(bad)
        found = text.split("\n")[line]
        raise ValueError(
            f"line {line + 1}: {found[:40]!r} is not an entry of a {layout} {field} matrix. Write "
            "plain numbers, with a decimal point."
        )
    return scipy.io.mmread(io.BytesIO(text.encode()))
