"""The grid of inputs on which slow corners are sought, and a job that runs anywhere on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bregcore import get_divergence
from bregcore.datasets import topic_rows
from bregcore.divergences import NAMED

from .harness import Race

METRICS = [name for name, each in NAMED.items() if each.name == name and "logdet" not in name]
SYMMETRIC = [name for name in METRICS if NAMED[name].symmetric]
KINDS = ["clustered", "uniform", "offset", "duplicates", "zeros"]


@dataclass(frozen=True)
class Setting:
    """One point of the grid. `m` counts queries, and `k` neighbours or clusters."""

    metric: str
    n: int
    m: int
    d: int
    k: int
    dtype: str
    order: str
    kind: str
    threads: int

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in vars(self).items())

    def rows(self, count: int | None = None) -> NDArray[Any]:
        """Rows of this kind, precision and layout, inside the divergence's domain."""
        count, rng = count or self.n, np.random.default_rng(0)
        domain = get_divergence(self.metric).domain
        X = rng.uniform(0.01, 0.99, (count, self.d))
        if self.kind == "clustered":
            X = topic_rows(count, self.d + 1)[:, 1:]  # so that one column is not all ones
        elif self.kind == "offset":
            X = (
                0.99 - X / 1000
                if domain.greatest == 1 or "exponential" in self.metric
                else X + 1000
            )
        elif self.kind == "duplicates":
            X = X[rng.integers(count // 20 + 1, size=count)]
        elif self.kind == "zeros":
            zeros = rng.random(X.shape) < 0.8
            zeros[np.arange(count), rng.integers(self.d, size=count)] = False
            X[zeros] = 1e-9 if domain.least > 0 else 0
        return np.asarray(X, self.dtype, self.order)

    def rows_and_queries(self) -> list[NDArray[Any]]:
        parts = np.split(self.rows(self.n + self.m), [self.n])
        return [np.asarray(part, order=self.order) for part in parts]


@dataclass(frozen=True)
class Sweep:
    """A job, for any setting.

    `cost` is a rough guess at a setting's seconds, peers included, or inf where the job does not
    apply. Where no peer does the job, the race names a stand-in that starts with "limit": the
    reading or arithmetic that the job cannot avoid, or a peer's cheaper job.
    """

    name: str
    make: Callable[[Setting], Race]
    cost: Callable[[Setting], float]
    metrics: Sequence[str] = tuple(METRICS)

    def draw(self, rng: np.random.Generator, most_seconds: float, **fixed: Any) -> Setting | None:
        """A random setting that is cheap enough. Sizes are uniform in their logarithm."""

        def size(least: int, most: int) -> int:
            return round(least * (most / least) ** rng.random())

        for _ in range(10_000):
            n = fixed.get("n", size(10, 10**7))
            drawn = {
                "metric": str(rng.choice(self.metrics)),
                "n": n,
                "m": size(1, 10**5),
                "d": size(1, 4096),
                "k": size(1, min(1000, n - 1)),
                "dtype": str(rng.choice(["float32", "float64"])),
                "order": str(rng.choice(["C", "F"], p=[0.75, 0.25])),
                "kind": str(rng.choice(KINDS)),
                "threads": int(rng.choice([1, 2])),
            }
            setting = Setting(**drawn | fixed)
            making = 3e-8 * (setting.n + setting.m) * setting.d
            if self.cost(setting) + making / 4 <= most_seconds:
                return setting
        return None
