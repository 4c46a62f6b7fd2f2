"""Print the accuracy tables of docs/transitive.md.

    pip install ".[bench]" && python benchmarks/transitive_accuracy.py [TABLE ...]

Set BREGCORE_DATA to a folder of the public data sets. "generated" and "unseen" need none.
"""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score

from bregcore.cluster import kmeans
from bregcore.transitive import transitive_clustering

sys.path.append(str(Path(__file__).parent.parent))  # last, so the installed package still wins

from benchmarks.cases.transitive import IMAGE_SETS, accuracy, images, spectral
from benchmarks.harness import dataset

Method = Callable[[Any, int, int], Any]  # rows, clusters and a seed, to labels
Labelled = tuple[Any, Any]


def ours(X: Any, k: int, seed: int, **options: Any) -> Any:
    return transitive_clustering(X, k, random_state=seed, **options).labels


def genie(X: Any, k: int, seed: int) -> Any:
    import genieclust

    return genieclust.Genie(k).fit_predict(X)


paper = partial(ours, sampling_rate=0.06, n_graphs=500, refine=False)
METHODS: dict[str, Method] = {
    "k-means": lambda X, k, seed: kmeans(X, k, n_init=10, random_state=seed).labels,
    "spectral": spectral,
    "Genie": genie,
    "TD": partial(paper, sampling_rate=1),
    "OCTD min": paper,
    "OCTD mean": partial(paper, pooling="mean"),
    "defaults": ours,
}


def rand_index(classes: Any, labels: Any) -> float:
    """Adjusted, over the rows that are not noise (class −1)."""
    return adjusted_rand_score(classes[classes >= 0], labels[classes >= 0])


def image_rows() -> Iterator[tuple[str, list[Labelled]]]:
    yield "Yale B", [images("yaleb", *IMAGE_SETS["yaleb"])]
    yield "USPS", [images("usps", *IMAGE_SETS["usps"])]
    yield "USPS, whitened", [images("usps", IMAGE_SETS["usps"][0], True)]


def suite_rows() -> Iterator[tuple[str, list[Labelled]]]:
    suite = dataset("clustering_suite")
    names = [key.removesuffix(".X") for key in suite if key.endswith(".X")]
    sets = [(suite[f"{name}.X"], suite[f"{name}.y"].astype(int) - 1) for name in names]
    yield f"mean of {len(sets)} sets", sets


def generated_rows() -> Iterator[tuple[str, list[Labelled]]]:
    rng = np.random.default_rng(0)
    blobs = partial(datasets.make_blobs, random_state=1)
    yield "noisy moons", [datasets.make_moons(2000, noise=0.11, random_state=0)]
    yield "noisy circles", [datasets.make_circles(2000, noise=0.08, factor=0.5, random_state=0)]
    X, classes = blobs(1500, centers=4)
    yield "sheared blobs", [(X @ [[0.6, -0.6], [-0.4, 0.8]], classes)]
    yield "unequal spreads", [blobs([500] * 4, 3, cluster_std=[0.3, 1, 2, 3])]
    yield "one large blob, ten small", [blobs([1200] + [150] * 10, 5)]
    yield "overlapping blobs, 30 columns", [blobs(2000, 30, centers=12, cluster_std=7)]
    X, classes = blobs(1500, 3, centers=6, cluster_std=0.7)
    noise = rng.uniform(-14, 14, (300, 3))
    yield "blobs in noise", [(np.vstack([X, noise]), np.append(classes, [-1] * len(noise)))]
    yield "8 × 8 digits", [datasets.load_digits(return_X_y=True)]


def unseen_rows() -> Iterator[tuple[str, list[Labelled]]]:
    """Sets that played no part in choosing the defaults."""
    rng, classes = np.random.default_rng(7), np.arange(1800) % 6
    rolls = [datasets.make_swiss_roll(900, noise=0.3, random_state=i)[0] for i in range(2)]
    yield (
        "two Swiss rolls that cross",
        [(np.vstack([rolls[0], rolls[1] * [-1, 1, -1]]), np.arange(1800) // 900)],
    )
    yield (
        "Laplace blobs, 20 columns",
        [(rng.laplace(size=(1800, 20)) + 5 * np.eye(6, 20)[classes], classes)],
    )
    planes = rng.normal(size=(6, 3, 12))[classes]
    X = np.einsum("ij,ijk->ik", rng.normal(size=(1800, 3)), planes) + rng.normal(0, 0.2, (1800, 12))
    yield "six subspaces", [(X / np.linalg.norm(X, axis=1, keepdims=True), classes)]
    yield (
        "blobs of 1,500 to 40 rows",
        [datasets.make_blobs([1500, 400, 100, 40], 10, cluster_std=3, random_state=7)],
    )
    options = {"n_classes": 4, "n_clusters_per_class": 1, "class_sep": 2.5, "random_state": 7}
    yield "correlated blobs", [datasets.make_classification(1600, 16, n_informative=8, **options)]


COMPARED = ["k-means", "spectral", "Genie", "defaults"]
TABLES = {
    "images": (image_rows, list(METHODS), accuracy, ".2f"),
    "suite": (suite_rows, ["k-means", "Genie", "defaults"], rand_index, ".3f"),
    "generated": (generated_rows, COMPARED, rand_index, ".3f"),
    "unseen": (unseen_rows, COMPARED, rand_index, ".3f"),
}


def print_table(table: str, seeds: range) -> None:
    rows, methods, score, style = TABLES[table]
    print(f"\n| {table} | {' | '.join(methods)} |\n" + "|---" * (1 + len(methods)) + "|")
    for name, sets in rows():
        means = [
            np.mean([score(y, METHODS[m](X, y.max() + 1, seed)) for X, y in sets for seed in seeds])
            for m in methods
        ]
        print(f"| {name} | {' | '.join(format(mean, style) for mean in means)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Print the accuracy of transitive_clustering.")
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; by default all")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"there is no table {unknown.pop()!r}")
    warnings.filterwarnings("ignore", "Graph is not fully connected")
    for table in options.tables or TABLES:
        print_table(table, range(options.seeds))


if __name__ == "__main__":
    main()
