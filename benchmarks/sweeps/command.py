"""The command, from a CSV file to a CSV file, beside NumPy's reader and writer around the function.

Both run in this process, since starting Python and importing cost them the same.
"""

import io
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import bregcore
from bregcore.cli import main

from ..grid import Setting, Sweep
from ..harness import Race

# For each command line: the function that gives its table, and about how many cells it has a row.
JOBS: dict[str, tuple[Callable[..., Any], Callable[[Setting], int]]] = {
    "ball --rows": (lambda X: bregcore.enclosing_ball(X).distances(X), lambda s: 3),
    "neighbors -k 5": (lambda X: np.hstack(bregcore.knn(X, None, 5)), lambda s: 20 + s.n // 100),
    "cluster -k 3": (lambda X: bregcore.kmeans(X, 3, random_state=0).labels, lambda s: 2),
    "distances": (lambda X: bregcore.cdist(X, X), lambda s: s.n),
}


def _race(line: str, setting: Setting) -> Race:
    folder = TemporaryDirectory()  # removed once the race is
    np.savetxt(Path(folder.name, "rows.csv"), setting.rows(), "%.8g", ",")

    def ours() -> None:
        source, target = (str(Path(folder.name, name)) for name in ("rows.csv", "out.csv"))
        with redirect_stderr(io.StringIO()):
            assert main([*line.split(), source, "--no-header", "-o", target]) == 0

    def by_hand() -> None:
        X = np.loadtxt(Path(folder.name, "rows.csv"), delimiter=",", ndmin=2)
        np.savetxt(Path(folder.name, "out.csv"), JOBS[line][0](X), delimiter=",")

    return Race(ours, {"NumPy": by_hand})


def _cost(line: str, s: Setting) -> float:
    return np.inf if s.n < 100 else 4e-7 * s.n * (s.d + JOBS[line][1](s))


SWEEPS = [
    Sweep(f"command {line}", partial(_race, line), partial(_cost, line), ["euclidean"])
    for line in JOBS
]
