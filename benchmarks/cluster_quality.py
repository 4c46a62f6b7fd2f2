"""Print how well k-means recovers known classes, under Euclidean distance and a fitting divergence.

BREGCORE_DATA=FOLDER python benchmarks/cluster_quality.py
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score

from bregcore.cluster import kmeans

sys.path.append(str(Path(__file__).parent.parent))  # last, so the installed package still wins

from benchmarks.harness import counts, dataset

SEEDS = range(5)


def main() -> None:
    logs = dataset("phoneme")["log_spectra"].astype(np.float64)
    spectra = np.exp(logs)
    jobs = [
        ("phoneme", "spectra", spectra, "sqeuclidean"),
        ("phoneme", "spectra", spectra, "itakura_saito"),
        ("phoneme", "log spectra", logs, "sqeuclidean"),
    ]
    for name in "hmp_otu", "bow_pcmac":
        X = counts(name)
        shares = X / X.sum(axis=1)[:, None]
        jobs += [(name, "counts", X, "sqeuclidean"), (name, "shares", shares, "sqeuclidean")]
        jobs += [(name, "counts", X, metric) for metric in ("kl_simplex", "hellinger")]

    print("| data | rows | metric | median | range |\n" + "|---" * 5 + "|")
    for name, kind, X, metric in jobs:
        classes = dataset(name)["y"]
        results = (kmeans(X, len(set(classes)), metric, random_state=seed) for seed in SEEDS)
        scores = [adjusted_rand_score(classes, result.labels) for result in results]
        least, median, most = np.round(np.quantile(scores, [0, 0.5, 1]), 2) + 0.0
        print(f"| {name} | {kind} | `{metric}` | {median:.2f} | {least:.2f} to {most:.2f} |")


if __name__ == "__main__":
    main()
