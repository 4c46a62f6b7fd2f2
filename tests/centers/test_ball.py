"""The exact ball against CVXPY, known answers and its own dual, worked out here afresh."""

import cvxpy as cp
import numpy as np
import pytest
from catalog import MAKERS, every_divergence, every_kind, nasty_rows
from scipy.special import xlogy

import bregcore as bc
from bregcore import channel_capacity, enclosing_ball

JENSEN_SHANNON = ("js", "jensenshannon")
WITH_METHOD = [
    name
    for name, make in MAKERS.items()
    if isinstance(make(4).squared(), bc.Bregman) or name in JENSEN_SHANNON
]
BREGMAN = [name for name in WITH_METHOD if isinstance(MAKERS[name](4), bc.Bregman)]
every_ball = pytest.mark.parametrize("name", WITH_METHOD)


def check_proof(ball, X, gap=1e-9, nu=0.0):
    distances = ball.distances(X)
    assert ball.converged
    assert 0 <= ball.objective - ball.lower_bound <= gap * ball.objective
    assert (ball.weights > 0).all()
    assert ball.weights.sum() == pytest.approx(1, abs=1e-12)
    assert (~ball.contains(X)).sum() <= nu * X.shape[0]
    if nu:
        assert ball.weights.max() <= (1 + 1e-12) / (nu * X.shape[0])
    else:
        assert ball.radius == ball.objective == distances.max()


def by_cvxpy(X, metric, nu=0.0):
    center, radius = cp.Variable((1, X.shape[1])), cp.Variable()
    C = np.ones((len(X), 1)) @ center
    if "euclidean" in metric:
        terms = cp.square(X - C)
    elif metric in JENSEN_SHANNON:
        terms = (cp.kl_div(X, (X + C) / 2) + cp.kl_div(C, (X + C) / 2)) / 2
    else:
        terms = cp.kl_div(C, X) if "reverse" in metric else cp.kl_div(X, C)
    distances = cp.sum(terms, axis=1)
    constraints = [cp.sum(center) == 1] if bc.get_divergence(metric).norm else []
    if nu:
        objective = radius + cp.sum(cp.pos(distances - radius)) / (nu * len(X))
    else:
        objective, constraints = radius, [*constraints, distances <= radius]
    best = cp.Problem(cp.Minimize(objective), constraints).solve(solver="CLARABEL")
    return best**0.5 if metric in ("euclidean", "jensenshannon") else best


@pytest.mark.parametrize("nu", [0, 0.13])
@pytest.mark.parametrize(
    "metric",
    ["euclidean", "kl", "reverse_kl", "kl_simplex", "reverse_kl_simplex", *JENSEN_SHANNON],
)
def test_agrees_with_cvxpy(metric, nu, rng):
    X = rng.gamma(2.0, size=(40, 4))
    if "reverse" not in metric:
        X[:, 1:] *= rng.random((40, 3)) < 0.7
    ball = enclosing_ball(X, metric, nu=nu)
    if bc.get_divergence(metric).norm:
        assert ball.center.sum() == pytest.approx(1, abs=1e-14)
    check_proof(ball, X, nu=nu)
    points = X / X.sum(1, keepdims=True) if bc.get_divergence(metric).norm else X
    assert ball.objective == pytest.approx(by_cvxpy(points, metric, nu), rel=2e-6)


@pytest.mark.parametrize("name", BREGMAN)
def test_the_weights_prove_the_bound(name, rng):
    divergence = MAKERS[name](4)
    X = np.minimum(nasty_rows("plain", divergence, 2000, 4, rng), 0.99)
    ball = enclosing_ball(X, divergence)
    points, weights = divergence.scale(X)[ball.coreset], ball.weights
    F = divergence.F(points)
    if divergence.is_reversed:
        gradients = divergence.grad(points)
        mean = weights @ gradients
        center = divergence.grad_inverse(mean[None])
        center /= center.sum() if divergence.norm else 1
        conjugates = (points * gradients).sum(1) - F
        dual = weights @ conjugates - (center @ mean - divergence.F(center))[0]
    else:
        center = (weights @ points)[None]
        dual = weights @ F - divergence.F(center)[0]
    np.testing.assert_allclose(ball.center, center[0], 1e-10)
    assert ball.lower_bound <= dual * (1 + 1e-13)
    assert dual == pytest.approx(ball.radius, rel=1e-9)
    assert ball.n_iter <= 4


@every_ball
@every_kind
@pytest.mark.parametrize("nu", [0, 0.05])
def test_hard_rows(name, kind, nu, rng):
    divergence = MAKERS[name](4)
    X = nasty_rows(kind, divergence, 900, 4, rng)
    if kind == "huge" and name in ("sqeuclidean", "mahalanobis"):
        with pytest.raises(ValueError, match="Scale the data down"):
            enclosing_ball(X, divergence, nu=nu)
        return
    poles = name in ("reverse_kl_simplex", "reverse_logistic") and kind == "zeros"
    if poles:
        X[:, 0] += 0.1
        X = np.minimum(X, 0.9)
    # At 1e8 the last place of a centre is 1e-8 of the radius.
    check_proof(enclosing_ball(X, divergence, nu=nu), X, 1e-5 if kind == "offset" else 1e-9, nu)


@every_ball
@pytest.mark.parametrize(("n", "d", "nu"), [(3, 9, 0), (200, 3, 0), (200, 3, 0.02)])
def test_rows_in_the_corners_of_the_simplex(name, n, d, nu, rng):
    for _ in range(3):
        X = 0.999 * rng.dirichlet(np.full(d, 0.02), n) + 1e-60
        check_proof(enclosing_ball(X, MAKERS[name](d), nu=nu), X, nu=nu)


@pytest.mark.parametrize("p", [2.5, 4, 8, 16])
@pytest.mark.parametrize("nu", [0, 0.1])
def test_a_generator_with_no_curvature_at_zero(p, nu, rng):
    counts = rng.poisson(0.1, (200, 24))
    for X in np.eye(40)[rng.integers(40, size=300)], counts, counts * rng.random((200, 24)):
        check_proof(enclosing_ball(X, bc.Power(p).reversed(), nu=nu), X, nu=nu)


@every_ball
@pytest.mark.parametrize("n", [1, 9])
def test_copies_have_radius_zero(name, n):
    ball = enclosing_ball([[0.2, 0.7]] * n, MAKERS[name](2))
    assert ball.radius == ball.lower_bound == 0


@pytest.mark.parametrize(
    ("X", "center", "radius"),
    [
        ([[8, 9, 2], [0, 3, 2], [1, 10, 2], [7, 2, 2], [9, 6, 2], [8, 9, 2], [4, 6, 2]],
         [4, 6, 2], 5),
        ([[1, 2], [2, 4], [6, 12], [3, 6]], [3.5, 7], 5.5901699437494742),
    ],
)  # fmt: skip
@pytest.mark.parametrize("scale", [1, 2.0**-1000, 2.0**1000])
def test_degenerate_points(X, center, radius, scale):
    ball = enclosing_ball(np.multiply(X, scale))
    np.testing.assert_allclose(ball.center / scale, center, 1e-13)
    assert ball.radius / scale == pytest.approx(radius, rel=1e-14)


@pytest.mark.parametrize("name", ["euclidean", "kl", "reverse_kl_simplex", "jensenshannon"])
@every_kind
def test_few_rows_give_the_ball_of_their_many_copies(name, kind, rng):
    """Few rows are solved in one compiled call, and many by passes."""
    divergence = MAKERS[name](5)
    X = nasty_rows(kind, divergence, 30, 5, rng) + 0.1 * np.eye(1, 5) * (kind == "zeros")
    few, many = (enclosing_ball(np.tile(X, (copies, 1)), divergence) for copies in (1, 300))
    check_proof(few, X, 1e-5 if kind == "offset" else 1e-9)
    assert few.lower_bound <= many.radius
    assert many.lower_bound <= few.radius
    assert few.trace.radii[-1] == few.radius == few.distances(X)[few.trace.furthest[-1]]


@pytest.mark.parametrize("metric", ["kl", "euclidean"])
def test_starting_from_the_ball_of_a_sample(metric, monkeypatch):
    X = bc.datasets.topic_rows(20_000, 8)
    radius = enclosing_ball(X, metric).radius
    monkeypatch.setattr("bregcore.centers.exact._VALUES_PER_SAMPLED", 20)
    check_proof(ball := enclosing_ball(X, metric), X)
    assert ball.radius == pytest.approx(radius, rel=2e-9)


def test_bound_holds_where_the_centre_cannot_be_represented():
    ball = enclosing_ball([[1.0], [1 + 3 * 2.0**-52]])
    assert ball.lower_bound <= 1.5 * 2.0**-52 < ball.radius == 2.0**-51


def test_miniball_cases(dataset):
    cases = dataset("miniball_cases")
    for name in (key.removesuffix(".X") for key in cases if key.endswith(".X")):
        X, radius = cases[f"{name}.X"], cases[f"{name}.r2"] ** 0.5
        ball = enclosing_ball(X)
        check_proof(ball, X)
        assert ball.lower_bound * (1 - 1e-13) <= radius <= ball.radius * (1 + 1e-13)


@pytest.mark.parametrize("nu", [0, 0.02])
@pytest.mark.parametrize(
    "metric", ["kl", "reverse_kl_simplex", "itakura_saito", "reverse_csiszar", "jensenshannon"]
)
def test_confident_probabilities(metric, nu, dataset):
    P = dataset("softmax_mnist")["P"]
    check_proof(enclosing_ball(P, metric, nu=nu), P, nu=nu)


@pytest.mark.parametrize("metric", ["itakura_saito", "reverse_itakura_saito"])
def test_spectra(metric, dataset):
    X = np.exp(dataset("phoneme")["log_spectra"])
    check_proof(enclosing_ball(X, metric), X)


@pytest.mark.parametrize("metric", ["euclidean", "kl"])
def test_a_thousand_columns(metric, rng):
    X = rng.gamma(2.0, size=(1500, 1000))
    check_proof(enclosing_ball(X, metric), X)


def test_points_on_a_sphere(rng):
    X = rng.normal(size=(3000, 60))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    ball = enclosing_ball(X)
    check_proof(ball, X)
    assert ball.radius == pytest.approx(1, rel=1e-9)


@pytest.mark.parametrize("metric", ["kl", "kl_simplex", "reverse_kl", *JENSEN_SHANNON])
def test_counts_with_rare_columns(metric, rng):
    X = rng.poisson(3 / np.arange(1, 301), (150, 300)) + np.eye(1, 300)
    check_proof(enclosing_ball(X, metric), X)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("concentration", [2.0, 0.05])
def test_own_generator_gives_the_built_in_ball(reverse, concentration, rng):
    own = bc.Bregman(lambda X: (X * np.log(X) - X).sum(1), np.log, np.exp)
    X = rng.gamma(concentration, size=(1000, 6)) + 1e-30
    ball = enclosing_ball(X, own.reversed() if reverse else own)
    check_proof(ball, X)
    assert ball.radius == pytest.approx(enclosing_ball(X, "reverse_" * reverse + "kl").radius, 1e-9)


@pytest.mark.parametrize("reverse", [False, True])
def test_own_generator_on_matrices(reverse, rng):
    def minus_inverse(rows):
        return -np.linalg.inv(rows.reshape(-1, 4, 4)).reshape(-1, 16)

    def minus_log_det(rows):
        roots = np.linalg.cholesky(rows.reshape(-1, 4, 4))  # raises outside the domain
        return -2 * np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(1)

    log_det = bc.Bregman(minus_log_det, minus_inverse, minus_inverse)
    roots = rng.normal(size=(1000, 4, 6)) * np.array([[1e-2], [1], [1], [1e2]])
    X = (roots @ roots.transpose(0, 2, 1)).reshape(-1, 16)
    check_proof(enclosing_ball(X, log_det.reversed() if reverse else log_det), X)


@pytest.mark.parametrize("nu", [1e-9, 0.0123, 0.5, 0.99999, 1])
def test_soft_margin_at_scale(nu, rng):
    X = rng.gamma(1.0, size=(30_000, 3))
    ball = enclosing_ball(X, "sqeuclidean", nu=nu)
    check_proof(ball, X, nu=nu)
    excess = np.maximum(((X - ball.center) ** 2).sum(1) - ball.radius, 0)
    assert ball.objective == pytest.approx(ball.radius + excess.sum() / max(1, nu * len(X)))
    core = X[ball.coreset]
    dual = ball.weights @ ((core - ball.weights @ core) ** 2).sum(1)
    assert dual == pytest.approx(ball.objective, rel=1e-9)


@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, "zeros") for name in WITH_METHOD]
    + [(name, kind) for name in ("euclidean", "reverse_kl") for kind in ("offset", "outlier")],
)
def test_a_lump_of_outliers_changes_nothing(name, kind, rng, monkeypatch):
    divergence = MAKERS[name](4)
    X = nasty_rows(kind, divergence, 2000, 4, rng)
    if name in ("reverse_kl_simplex", "reverse_logistic"):
        X = np.minimum(X + 0.1 * np.eye(1, 4), 0.9)
    plain = enclosing_ball(X, divergence, nu=0.4003)
    monkeypatch.setattr("bregcore.centers.exact._MANY_OUTSIDE", 500)
    lumped = enclosing_ball(X, divergence, nu=0.4003)
    check_proof(lumped, X, 1e-5 if kind == "offset" else 1e-9, nu=0.4003)
    assert lumped.lower_bound <= plain.objective
    assert plain.lower_bound <= lumped.objective


@pytest.mark.parametrize("spread", [0, 0.1, 3, 100])
def test_balls_agree_with_cvxpy(spread, rng):
    X, radii = rng.normal(size=(60, 3)), spread * rng.random(60)
    ball = enclosing_ball(X, radii=radii)
    center = cp.Variable((1, 3))
    reach = cp.max(cp.norm(X - np.ones((60, 1)) @ center, axis=1) + radii)
    assert ball.radius == pytest.approx(cp.Problem(cp.Minimize(reach)).solve(), rel=1e-6)
    assert ball.radius == (ball.distances(X) + radii).max() <= ball.lower_bound * (1 + 1e-9)


@pytest.mark.parametrize("overhang", [-1e-3, 0, 1e-12, 1e-8, 1e-4, 0.5])
def test_balls_that_barely_leave_the_largest(overhang, rng):
    directions = rng.normal(size=(700, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    radii = np.append(1, rng.random(700))
    X = np.vstack([np.zeros(3), directions * (1 + overhang - radii[1:, None]).clip(0)])
    ball = enclosing_ball(X, radii=radii)
    assert ball.lower_bound <= 1 + max(overhang, 0) + 1e-15
    assert ball.radius == pytest.approx(1 + max(overhang, 0), rel=1e-9)


def test_capacity_of_known_channels():
    capacity, distribution = channel_capacity([[0.9, 0.1], [0.1, 0.9], [0.5, 0.5]])
    assert capacity == pytest.approx(np.log(2) + xlogy([0.9, 0.1], [0.9, 0.1]).sum(), rel=1e-12)
    np.testing.assert_allclose(distribution, [0.5, 0.5, 0], atol=1e-12)
    assert channel_capacity(np.eye(70))[0] == pytest.approx(np.log(70), rel=1e-12)
    assert channel_capacity([[7, 3, 0], [0, 3, 7]])[0] == pytest.approx(0.7 * np.log(2), rel=1e-12)
    # The last input is useless, but the only one that reaches the last output.
    assert channel_capacity([[1, 0, 0], [0, 1, 0], [0.5, 0.5, 1e-9]])[0] == pytest.approx(np.log(2))


@every_divergence
def test_refuses_where_it_has_no_method(name):
    if name not in WITH_METHOD:
        with pytest.raises(ValueError, match="has no method for"):
            enclosing_ball(np.full((3, 4), 0.5), MAKERS[name](4))


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([[1, 2], [np.nan, 1]], {}, r"X\[1, 0\] is nan"),
        ([[1, 2], [3, -1]], {"metric": "kl"}, r"X\[1, 1\] is -1"),
        (np.empty((0, 2)), {}, "no rows"),
        ([1, 2], {}, "2-D"),
        (np.eye(2), {"metric": "reverse_kl_simplex"}, "smoothing="),
        (np.eye(2), {"metric": "reverse_logistic"}, "column 0 of X holds both"),
        (np.eye(2), {"method": "fast"}, "method must be"),
        (np.eye(2), {"method": "bbc", "metric": "js"}, 'Use method="exact"'),
        (np.eye(2), {"method": "bbc", "nu": 0.5}, "nu needs"),
        (np.eye(2), {"radii": 1, "nu": 0.5}, "nu needs"),
        (np.eye(2), {"radii": 1, "metric": "sqeuclidean"}, "radii needs"),
        (np.eye(2), {"radii": [1, -1]}, r"radii\[1\] is -1"),
        (np.eye(2), {"radii": [1, 1, 1]}, "one value per row"),
        (np.eye(2), {"nu": 1.5}, "nu must be"),
        (np.eye(2), {"tol": np.nan}, "tol must be"),
        (np.eye(2), {"max_iter": 0}, "max_iter must be"),
    ],
)
def test_bad_input(X, options, message):
    with pytest.raises(ValueError, match=message):
        enclosing_ball(X, **options)


def test_queries_are_checked():
    ball = enclosing_ball(np.eye(2))
    assert ball.contains(np.empty((0, 2))).shape == (0,)
    with pytest.raises(ValueError, match="Q has 3 columns"):
        ball.contains(np.eye(3))


def test_says_when_it_stops_early(rng):
    X = rng.normal(size=(20_000, 10))
    X /= np.linalg.norm(X, axis=1, keepdims=True) * rng.uniform(1, 1.001, (20_000, 1))
    X = X[X[:, 0] > -0.1]
    with pytest.warns(RuntimeWarning, match="Raise max_iter"):
        ball = enclosing_ball(X, max_iter=1)
    assert not ball.converged
    assert ball.lower_bound <= enclosing_ball(X).radius <= ball.radius
