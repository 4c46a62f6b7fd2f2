"""What an earlier release pickled still opens, and answers as it did then.

Each file here was written by running this script, with its name, on the release that it names.
"""

import gzip
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

import bregcore as bc
from bregcore import estimators

# RandomState promises the same numbers in every version of NumPy.
X, Q = np.split(np.random.RandomState(0).dirichlet([2, 3, 4, 5], 70)[:, :3], [60])
y = X @ [1.0, 2.0, 3.0]
PARTLY_KNOWN = np.where([False, False, True], np.nan, Q)


def on_a_plane(rows):
    return np.column_stack([rows[:, :2], rows[:, 0] + rows[:, 1]])


def updated_tree():
    tree = bc.BallTree(X[:40], "reverse_kl", leaf_size=4)
    tree.insert(X[40:])
    tree.remove([3, 41])
    return tree


def measure(divergence):
    # The stored object must still serve every kind of algorithm.
    center = X[:1] if divergence.name == "chebyshev" else bc.centroid(X, divergence)[None]
    return np.hstack([bc.knn(X, Q, 2, divergence)[0], bc.cdist(Q, center, divergence)])


def predict(model):
    return model.predict(Q)


def fitted(estimator, target=None, **options):
    return lambda: estimator(**options).fit(X, target)


DIVERGENCES = {
    name: bc.get_divergence(name) for name in bc.divergences.NAMED if "logdet" not in name
} | {
    "smoothed": bc.KullbackLeibler(0.5, normalize=True).reversed(),
    "power": bc.Power(3),
    "mahalanobis": bc.SquaredMahalanobis(np.eye(3) + 0.25),
    "symmetrized": bc.SymmetrizedBregman("kl", A=2.0, B=[1.0, 2.0, 3.0]),
    "jensen": bc.JensenBregman(bc.Power(1.5)),
}

# How to make each thing, and how to get an answer from it.
STORED = {name: (lambda each=each: each, measure) for name, each in DIVERGENCES.items()} | {
    "logdet": (
        lambda: bc.get_divergence("logdet"),
        lambda logdet: bc.paired([np.eye(3)], [np.cov(X.T)], logdet),
    ),
    "BallTree": (updated_tree, lambda tree: np.hstack(tree.query(Q, 3))),
    "Ball": (lambda: bc.enclosing_ball(X, "kl", method="bbc"), lambda ball: ball.distances(Q)),
    "Clustering": (lambda: bc.kmeans(X, 3, "js", random_state=0), predict),
    "TransitiveClustering": (
        lambda: bc.transitive_clustering(X, 2, "js", n_graphs=10, random_state=0),
        lambda result: np.append(result.predict(Q), result.embedding),
    ),
    "DelaunayInterpolator": (
        lambda: bc.DelaunayInterpolator(X, y**2, outside="project"),
        lambda interpolate: interpolate(Q),
    ),
    "Surface": (lambda: bc.Surface(on_a_plane(X), 2), lambda surface: surface.nearest(Q)),
    "ConstraintNetwork": (
        lambda: bc.ConstraintNetwork([([0, 1, 2], bc.Surface(on_a_plane(X), 2))]),
        lambda network: network.complete(PARTLY_KNOWN),
    ),
    "ChowLiuTree": (lambda: bc.ChowLiuTree(X), lambda tree: tree.log_density(Q)),
    "estimators.KMeans": (
        fitted(estimators.KMeans, n_clusters=3, metric="kl"),
        lambda model: model.transform(Q),
    ),
    "estimators.KMeans.partial_fit": (
        lambda: estimators.KMeans(3, metric="kl").partial_fit(X),
        lambda model: model.partial_fit(Q).cluster_centers_,
    ),
    "estimators.TransitiveClustering": (
        fitted(estimators.TransitiveClustering, n_clusters=2, n_graphs=10),
        predict,
    ),
    "estimators.EnclosingBall": (
        fitted(estimators.EnclosingBall, metric="kl", nu=0.1),
        lambda model: model.decision_function(Q),
    ),
    "estimators.NearestNeighbors": (
        fitted(estimators.NearestNeighbors, metric="kl"),
        lambda model: np.hstack(model.kneighbors(Q)),
    ),
    "estimators.KNeighborsTransformer": (
        fitted(estimators.KNeighborsTransformer, metric="js", algorithm="brute"),
        lambda model: model.transform(Q).toarray(),
    ),
    "estimators.KNeighborsClassifier": (
        fitted(estimators.KNeighborsClassifier, y > 1.4, metric="kl"),
        lambda model: model.predict_proba(Q),
    ),
    "estimators.KNeighborsRegressor": (fitted(estimators.KNeighborsRegressor, y), predict),
    "estimators.KNeighborsDensity": (
        fitted(estimators.KNeighborsDensity),
        lambda model: model.score_samples(Q),
    ),
    "estimators.DelaunayRegressor": (fitted(estimators.DelaunayRegressor, y), predict),
}


def records():
    for path in sorted(Path(__file__).parent.glob("*.pickle.gz")):
        for name, record in pickle.loads(gzip.decompress(path.read_bytes())).items():
            yield pytest.param(name, *record, id=f"{path.name} {name}")


@pytest.mark.parametrize(("name", "pickled", "answer"), list(records()))
def test_an_old_pickle_answers_as_it_did(name, pickled, answer):
    stored, (_, use) = pickle.loads(pickled), STORED[name]
    assert repr(stored)
    again = pickle.loads(pickle.dumps(stored))
    for each in (stored, again):
        np.testing.assert_allclose(use(each), answer, rtol=1e-6, atol=1e-9)


if __name__ == "__main__":
    things = {name: make() for name, (make, _) in STORED.items()}
    written = {
        name: (pickle.dumps(thing, 4), STORED[name][1](thing).tolist())
        for name, thing in things.items()
    }
    Path(sys.argv[1]).write_bytes(gzip.compress(pickle.dumps(written, 4), mtime=0))
