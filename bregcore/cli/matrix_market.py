"""Reading Matrix Market files.

SciPy does the reading, but it ignores what follows a number ("1,5" becomes 1), and it crashes on a
NUL, an unended last line or an empty array. So the text is checked first.
"""

import io
import re
from typing import IO, Any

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
    from scipy.io import mminfo, mmread

    text = io.TextIOWrapper(file, "utf-8-sig", "replace").read() + "\n"
    if not (sizes := re.search(r"^[ \t]*\d.*\n", text, re.MULTILINE)):
        raise ValueError("it has no line that gives the matrix's size.")
    n, d, _, layout, field, symmetry = mminfo(io.BytesIO(text[: sizes.end()].encode()))
    if field not in _VALUES:
        raise ValueError(f"it must hold real numbers, but its type is {field}.")
    if not (n and d) or (symmetry != "general" and n != d):
        raise ValueError(f"a {symmetry} matrix of {n} by {d} is not a table of rows.")

    parts = [_WHOLE, _WHOLE] * (layout == "coordinate") + _VALUES[field]
    entry = r"[ \t]+".join(parts)
    not_an_entry = re.compile(rf"^(?![ \t]*+(?:{entry})?[ \t]*$).*", re.MULTILINE | re.ASCII)
    if bad := not_an_entry.search(text, sizes.end()):
        line = text.count("\n", 0, bad.start()) + 1
        raise ValueError(
            f"line {line}: {bad[0][:40]!r} is not an entry of a {layout} {field} matrix. Write "
            "plain numbers, with a decimal point."
        )
    return mmread(io.BytesIO(text.encode()))
