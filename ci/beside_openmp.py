"""Import the named packages in order, then let each run its own OpenMP runtime, twice over."""

import importlib
import sys

import numpy as np


def main() -> None:
    modules = {name: importlib.import_module(name) for name in sys.argv[1:]}
    from sklearn.neighbors import NearestNeighbors

    X, Q = np.split(np.random.default_rng(0).random((21_000, 32), np.float32), [20_000])
    for _ in range(2):
        ours = modules["bregcore"].knn(X, Q, 1)[0]
        np.testing.assert_allclose(NearestNeighbors().fit(X).kneighbors(Q, 1)[0], ours, rtol=1e-4)
        np.testing.assert_allclose(modules["faiss"].knn(Q, X, 1)[0], ours**2, rtol=1e-4)
    print("agreed, in the order", *modules)


if __name__ == "__main__":
    main()
