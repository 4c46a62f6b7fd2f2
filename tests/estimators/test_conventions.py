"""What scikit-learn expects of any estimator."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.utils import estimator_checks, get_tags
from threadpoolctl import threadpool_info

import bregcore as bc
from bregcore import estimators

every_estimator = pytest.mark.parametrize("name", estimators.__all__)

# Repeating a row changes what the seeding draws, as it does in scikit-learn's KMeans.
SEEDING = {
    f"check_sample_weight_equivalence_on_{kind}_data": "the seeding is random"
    for kind in ("dense", "sparse")
}


def make(name):
    """With a divergence object, where the estimator takes one."""
    model = getattr(estimators, name)()
    settings = {"metric": bc.JensenBregman("kl"), "random_state": 0, "n_clusters": 3}
    return model.set_params(**{key: settings[key] for key in settings.keys() & model.get_params()})


def method_of(model):
    methods = "score_samples", "predict", "kneighbors_graph"
    return next(method for method in methods if hasattr(model, method))


def answer(model, X):
    result = getattr(model, method_of(model))(X)
    return result.toarray() if sparse.issparse(result) else result


@pytest.fixture
def data(rng):
    y = np.arange(90) % 3
    return rng.gamma(1 + 20 * np.eye(3, 4)[y]) * (rng.random((90, 4)) < 0.9), y


@every_estimator
@pytest.mark.filterwarnings("ignore")
def test_check_estimator(name):
    model = getattr(estimators, name)()
    excused = SEEDING if name == "KMeans" else None
    results = estimator_checks.check_estimator(model, expected_failed_checks=excused, on_fail=None)
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    estimator_checks.check_dataframe_column_names_consistency(name, model)


@every_estimator
def test_clone_pickle_and_data_frames(name, data):
    X, y = data
    expected = answer(make(name).fit(X, y), X)
    frame = pd.DataFrame(X, columns=list("abcd"), copy=True)
    model = clone(make(name)).fit(frame, pd.Series(y))
    assert model.feature_names_in_.tolist() == list("abcd")
    assert_array_equal(answer(pickle.loads(pickle.dumps(model)), frame), expected)


@every_estimator
def test_keeps_no_reference_to_its_input(name, data):
    X, y = data
    Q, model = X.copy(), make(name).fit(X, y)
    expected = answer(model, Q)
    X[:], y[:] = 1, 0
    assert_array_equal(answer(model, Q), expected)


@every_estimator
def test_sparse_rows_give_the_dense_answer(name, data):
    X, y = data
    if not get_tags(make(name)).input_tags.sparse:
        with pytest.raises(TypeError, match="dense data is required"):
            make(name).fit(sparse.csr_array(X), y)
        return
    dense, thin = make(name).fit(X, y), make(name).fit(sparse.coo_array(X), y)
    for model, Q in (thin, X), (thin, sparse.csc_matrix(X)), (dense, sparse.csr_array(X)):
        assert_allclose(answer(model, Q), answer(dense, X), rtol=1e-4)


@every_estimator
def test_parallel_grid_search_over_a_pipeline(name, data):
    steps, grid = make_pipeline(Normalizer(), make(name)), {"normalizer__norm": ["l1", "l2"]}
    method = method_of(make(name))

    def mean_answer(model, X, y=None):  # local, since the workers cannot import this file
        return getattr(model[-1], method)(model[:-1].transform(X)).mean()

    scores = [
        GridSearchCV(steps, grid, scoring=mean_answer, cv=2, n_jobs=n_jobs, error_score="raise")
        .fit(data[0] + 0.1, data[1])
        .cv_results_["mean_test_score"]
        for n_jobs in (1, 2)
    ]
    assert_array_equal(*scores)


@every_estimator
def test_a_refusal_names_the_row(name, data):
    X, y = data
    X[7, 2] = np.nan
    with pytest.raises(ValueError, match=r"contains NaN.*\[7, 2\] is nan"):
        make(name).fit(X, y)
    X[7, 2] = -1
    if "metric" in make(name).get_params():
        with pytest.raises(ValueError, match=r"Negative values in data.*X\[7, 2\] is -1"):
            make(name).fit(X, y)


def test_a_missing_scikit_learn_names_the_install_command():
    code = "import sys; sys.modules['sklearn'] = None; import bregcore.estimators"
    stderr = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "pip install 'bregcore[sklearn]'" in stderr


@pytest.mark.parametrize(
    "name", [n for n in estimators.__all__ if "n_jobs" in make(n).get_params()]
)
def test_n_jobs_holds_the_threads(name, data):
    seen = set()

    def generator(X):
        seen.update(p["num_threads"] for p in threadpool_info() if p["user_api"] == "openmp")
        return np.square(X).sum(axis=1) / 2

    model = make(name).set_params(metric=bc.Bregman(generator, np.copy, np.copy), n_jobs=1)
    expected = answer(model.fit(*data), data[0])
    assert 1 in seen
    assert_array_equal(answer(model.set_params(n_jobs=-1).fit(*data), data[0]), expected)
    with pytest.raises(ValueError, match="n_jobs must be"):
        model.set_params(n_jobs=0).fit(*data)


def test_elkan_is_lloyd(data):
    models = (make("KMeans").set_params(algorithm=name) for name in ("elkan", "lloyd"))
    assert_array_equal(*(model.fit_predict(data[0]) for model in models))
