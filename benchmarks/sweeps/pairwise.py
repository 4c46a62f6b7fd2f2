"""cdist anywhere on the grid."""

from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import distance

import bregcore

from ..grid import Setting, Sweep
from ..harness import Race

IN_SCIPY = {"euclidean", "sqeuclidean", "cosine", "chebyshev", "jensenshannon"}


def _agree(ours: Any, theirs: dict[str, Any]) -> None:
    if "SciPy" in theirs:
        np.testing.assert_allclose(ours, np.nan_to_num(theirs["SciPy"]), rtol=1e-4, atol=1e-3)


def _cdist(setting: Setting) -> Race:
    X, Q = setting.rows_and_queries()
    peers = {"limit: product": lambda: Q @ X.T}
    if setting.metric in IN_SCIPY:
        peers = {"SciPy": partial(distance.cdist, Q, X, setting.metric)}
    return Race(partial(bregcore.cdist, Q, X, setting.metric), peers, _agree)


SWEEPS = [Sweep("cdist", _cdist, lambda s: 2e-9 * s.n * s.m * (s.d + 2))]
