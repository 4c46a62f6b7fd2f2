"""The command from CSV to CSV, start-up included, beside a script that calls the same function."""

import subprocess
import sys
from functools import partial
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..grid import Setting, Sweep
from ..harness import Race

SCRIPT = """
import numpy as np, bregcore as bc
X = np.loadtxt("rows.csv", delimiter=",", ndmin=2)
np.savetxt("out.csv", {}, delimiter=",")
"""
JOBS = {
    "ball --rows": "bc.enclosing_ball(X).distances(X)",
    "neighbors -k 5": "np.hstack(bc.knn(X, None, 5))",
    "cluster -k 3": "bc.kmeans(X, 3, random_state=0).labels",
    "distances": "bc.cdist(X, X)",
}


def _race(line: str, setting: Setting) -> Race:
    folder = TemporaryDirectory()  # it lasts as long as the race does
    np.savetxt(Path(folder.name, "rows.csv"), setting.rows(), "%.8g", ",")

    def python(*arguments: str) -> None:
        command = [sys.executable, *arguments]
        subprocess.run(command, cwd=folder.name, check=True, capture_output=True)

    ours = partial(python, "-m", "bregcore", *f"{line} rows.csv --no-header -o out.csv".split())
    return Race(ours, {"script": partial(python, "-c", SCRIPT.format(JOBS[line]))})


def _cost(line: str, s: Setting) -> float:
    written = s.n if line == "distances" else 20
    return inf if s.n < 100 else 2e-7 * s.n * (s.d + written)


SWEEPS = [
    Sweep(f"command {line}", partial(_race, line), partial(_cost, line), ["euclidean"])
    for line in JOBS
]
