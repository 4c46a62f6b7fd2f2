"""The direct forms against their definitions, in arbitrary precision."""

import mpmath as mp
import numpy as np
import pytest
from catalog import KINDS, MAKERS, brute_force, nasty_rows, spd
from numpy.testing import assert_allclose

import bregcore as bc


def xlogx(x):
    return x * mp.log(x) if x else mp.mpf(0)


# Each generator, with its derivative.
KL = (lambda x: xlogx(x) - x, mp.log)
BURG = (lambda x: -mp.log(x), lambda x: -1 / x)
CSISZAR = (lambda x: -4 * mp.sqrt(x), lambda x: -2 / mp.sqrt(x))
EXPONENTIAL = (mp.exp, mp.exp)
LOGISTIC = (lambda x: xlogx(x) + xlogx(1 - x), lambda x: mp.log(x) - mp.log(1 - x))


def power(p):
    return lambda x: x ** mp.mpf(p) / p, lambda x: x ** (mp.mpf(p) - 1)


def summed(term):
    return lambda x, y: mp.fsum(term(a, b) for a, b in zip(x, y, strict=True) if a != b)


def bregman(generator):
    f, slope = generator
    return summed(lambda a, b: f(a) - f(b) - (a - b) * slope(b))


def jensen(generator):
    f = generator[0]
    return summed(lambda a, b: (f(a) + f(b)) / 2 - f((a + b) / 2))


def quadratic(M, x, y, through=lambda a: a):
    gaps = [through(a) - through(b) if a != b else 0 for a, b in zip(x, y, strict=True)]
    return mp.fsum(M[i, j] * gaps[i] * gaps[j] for i, j in np.argwhere(M))


def symmetrized(generator, A, B):
    D = bregman(generator)
    return lambda x, y: (
        D(x, y) + D(y, x) + (quadratic(A, x, y) + quadratic(B, x, y, generator[1])) / 2
    )


def swapped(D):
    return lambda x, y: D(y, x)


def rooted(D):
    return lambda x, y: mp.sqrt(D(x, y))


D = 3
SQUARES = summed(lambda a, b: (a - b) ** 2)
DEFINITIONS = {
    "sqeuclidean": SQUARES,
    "euclidean": rooted(SQUARES),
    "cosine": lambda x, y: SQUARES(x, y) / 2,
    "chebyshev": lambda x, y: max(abs(a - b) for a, b in zip(x, y, strict=True)),
    "js": jensen(KL),
    "jensenshannon": rooted(jensen(KL)),
    "hellinger": rooted(summed(lambda a, b: (mp.sqrt(a) - mp.sqrt(b)) ** 2 / 2)),
    "jeffreys": symmetrized(KL, np.zeros((D, D)), np.zeros((D, D))),
    "log_am_gm": jensen(BURG),
    "smoothed_kl": bregman(KL),
    "power": bregman(power(3)),
    "reverse_power": swapped(bregman(power(1.5))),
    "mahalanobis": lambda x, y: quadratic(spd(D), x, y),
    "symmetrized_kl": symmetrized(KL, 2 * np.eye(D), np.diag(np.linspace(1, 2, D))),
    "symmetrized_burg": symmetrized(BURG, spd(D), spd(D, 1)),
    "jensen_logistic": jensen(LOGISTIC),
    "jensen_power": jensen(power(3)),
}
for name, generator in {
    "kl": KL,
    "kl_simplex": KL,
    "itakura_saito": BURG,
    "csiszar": CSISZAR,
    "exponential": EXPONENTIAL,
    "logistic": LOGISTIC,
}.items():
    DEFINITIONS[name] = bregman(generator)
    DEFINITIONS["reverse_" + name] = swapped(bregman(generator))


def exact(definition, X, Y):
    with mp.workdps(700 if 0 < np.abs(X).max() < 1e-50 else 120):
        values = [
            definition([*map(mp.mpf, x)], [*map(mp.mpf, y)])
            for x, y in zip(X.tolist(), Y.tolist(), strict=True)
        ]
        return np.array([float(value) for value in values])


@pytest.mark.parametrize("name", [name for name in MAKERS if "user" not in name])
def test_direct_form_has_the_right_digits(name, rng):
    divergence = MAKERS[name](D)
    for kind in KINDS:
        X, Y = np.split(nasty_rows(kind, divergence, 40, D, rng), 2)
        expected = exact(DEFINITIONS[name], divergence.scale(X), divergence.scale(Y))
        assert_allclose(bc.paired(X, Y, divergence), expected, 1e-12, 1e-320, err_msg=kind)


@pytest.mark.parametrize("p", [1 + 1e-9, 1.001, 1.5, 2, 2.7, 3.5, 16, 40])
def test_power_holds_its_digits_for_any_exponent(p, rng):
    X, Y = np.split(nasty_rows("near_copies", bc.Power(p), 60, 2, rng), 2)
    assert_allclose(bc.paired(X, Y, bc.Power(p)), exact(bregman(power(p)), X, Y), rtol=1e-12)


@pytest.mark.parametrize("p", [1.2, 1.5, 2.7, 7.5, 40])
def test_powers_stay_within_their_stated_rounding(p, rng):
    X, Y = 2.0 ** rng.uniform(-900 / p, 1000 / p, (2, 100, 1))
    Y[:70] = X[:70] * rng.uniform(0.4, 2.5, (70, 1))
    rounding = bc.Power(p).form.rounding
    assert_allclose(bc.paired(X, Y, bc.Power(p)), exact(bregman(power(p)), X, Y), rtol=rounding)


@pytest.mark.parametrize("family", [bregman, jensen])
def test_exponentials_stay_within_their_stated_rounding(family, rng):
    X, Y = rng.uniform(-650, 700, (2, 200, 1))
    Y[:150] = X[:150] + rng.uniform(-1.5, 1.5, (150, 1))
    divergence = bc.JensenBregman("exponential") if family is jensen else MAKERS["exponential"](1)
    expected = exact(family(EXPONENTIAL), X, Y)
    assert_allclose(bc.paired(X, Y, divergence), expected, rtol=divergence.form.rounding)


def test_logarithm_across_the_whole_range(rng):
    X, Y = 2.0 ** rng.uniform(-1074, 1010, (2, 300, 1))
    Y[:150] = X[:150] * rng.uniform(0.6, 2, (150, 1))
    assert_allclose(bc.paired(X, Y, "kl"), exact(bregman(KL), X, Y), rtol=2e-14, atol=1e-322)


@pytest.mark.parametrize("name", ["js", "log_am_gm"])
def test_jensen_terms_stay_within_their_stated_rounding(name, rng):
    X, Y = 2.0 ** rng.uniform(-900, 1010, (2, 400, 1))
    Y[:300] = X[:300] * rng.uniform(1, 2.5, (300, 1))
    expected, rounding = exact(DEFINITIONS[name], X, Y), bc.get_divergence(name).form.rounding
    assert_allclose(bc.paired(X, Y, name), expected, rtol=rounding)


@pytest.mark.parametrize("spread", [1e-9, 1, 30, 600])
def test_a_long_product_of_am_gm_ratios(spread, rng):
    X, Y = np.exp(spread * rng.uniform(-1, 1, (2, 2, 300)))
    assert_allclose(bc.paired(X, Y, "log_am_gm"), exact(jensen(BURG), X, Y), rtol=1e-13)


@pytest.mark.parametrize(
    ("divergence", "definition", "x", "y"),
    [
        ("log_am_gm", jensen(BURG), [5e-324, 1.5e-323, 1], [1e-323, 1, 1]),
        (bc.JensenBregman("csiszar"), jensen(CSISZAR), [5e-324], [2e-323]),
        (bc.JensenBregman("csiszar"), jensen(CSISZAR), [1.7e308, 1], [1e308, 1 + 1e-15]),
        ("jensenshannon", DEFINITIONS["jensenshannon"], [1, 5e-324], [1, 0]),
        ("hellinger", DEFINITIONS["hellinger"], [1, 1e-300], [1, 1.000000000001e-300]),
        (bc.Power(3.5), bregman(power(3.5)), [0, 2, 0], [2, 0, 0]),
        (bc.Power(5), bregman(power(5)), [0, 2, 1e300], [2, 0, 1e300]),
        (bc.Power(5), bregman(power(5)), [1e300], [0]),
        (bc.Power(5), bregman(power(5)), [0], [1e200]),
        (bc.JensenBregman("exponential"), jensen(EXPONENTIAL), [730, -900], [730 + 1e-9, 3]),
        (bc.Power(3), bregman(power(3)), [1.79e308], [1e-308]),
        (bc.Power(1.0001), bregman(power(1.0001)), [1e307], [1e-300]),
    ],
)
@pytest.mark.parametrize("copies", [1, 300])
def test_the_ends_of_the_range(divergence, definition, x, y, copies):
    with mp.workdps(800):
        expected = float(definition([*map(mp.mpf, x)], [*map(mp.mpf, y)]))
    assert_allclose(bc.cdist([x] * copies, [y] * copies, divergence), expected, rtol=1e-10)


def test_a_very_wide_row_keeps_its_digits():
    x = np.full((1, 3_000_001), 0.1)
    assert_allclose(bc.paired(x, 0 * x, "sqeuclidean"), x.size * 0.1**2, rtol=1e-12)


@pytest.mark.parametrize("d", [64, 150])
def test_mahalanobis_on_many_columns(d, rng):
    X, Y = rng.normal(size=(2, 9, d))
    expected = np.einsum("ij,jk,ik->i", X - Y, spd(d), X - Y)
    assert_allclose(bc.paired(X, Y, bc.SquaredMahalanobis(spd(d))), expected, rtol=1e-12)


@pytest.mark.parametrize("condition", [1e3, 1e5, 1e8, 1e12])
@pytest.mark.parametrize("d", [2, 5, 70])
def test_ill_conditioned_mahalanobis(d, condition, rng):
    basis = np.linalg.qr(rng.normal(size=(d, d)))[0]
    spreads = np.geomspace(condition, 1, d) ** 0.5
    VI = basis / spreads**2 @ basis.T  # symmetric only to rounding, as a computed inverse is
    # Rows with the covariance that VI inverts, and rows that differ along its weakest direction.
    X, Y = rng.normal(size=(2, 60, d)) * spreads @ basis.T + 1e3
    Y[::2] = X[::2] + rng.normal(size=(30, 1)) * basis[:, 0]
    divergence, n = bc.SquaredMahalanobis(VI), 2 if d > 5 else 20
    expected = exact(lambda x, y: quadratic(VI, x, y), X[:n], Y[:n])
    assert_allclose(bc.paired(X[:n], Y[:n], divergence), expected, rtol=1e-11)
    assert_allclose(bc.cdist(X, Y, divergence), brute_force(X, Y, divergence), rtol=1e-10)


@pytest.mark.parametrize("condition", [1e8, 1e14])
def test_ill_conditioned_weights_that_are_symmetric_only_to_rounding(condition, rng):
    basis = np.linalg.qr(rng.normal(size=(4, 4)))[0]
    W, zeros = basis * np.geomspace(1, condition, 4) @ basis.T, np.zeros((4, 4))
    X, steps = rng.uniform(1, 2, (5, 4)), rng.uniform(0, 0.1, (5, 1)) * basis[:, 0]
    expected = exact(symmetrized(KL, W, zeros), X, X + steps)
    assert_allclose(bc.paired(X, X + steps, bc.SymmetrizedBregman("kl", W, 0)), expected, 1e-11)
    Y = X * np.exp(steps)
    expected = exact(symmetrized(KL, zeros, W), X, Y)
    assert_allclose(bc.paired(X, Y, bc.SymmetrizedBregman("kl", 0, W)), expected, 1e-11)


def test_symmetrized_form_of_an_ill_conditioned_mahalanobis(rng):
    basis = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    VI = basis * [1, 1e5, 1e12] @ basis.T
    X, Y = rng.normal(size=(2, 10, 1)) * basis[:, 0]

    def definition(x, y):
        gap, M = mp.matrix(x) - mp.matrix(y), mp.matrix(VI.tolist())
        slope = (M + M.T) * gap
        return (gap.T * slope + gap.T * gap / 2 + slope.T * slope / 2)[0]

    divergence = bc.SymmetrizedBregman(bc.SquaredMahalanobis(VI))
    assert_allclose(bc.paired(X, Y, divergence), exact(definition, X, Y), rtol=1e-11)


def test_a_users_generator_keeps_some_digits_between_close_rows(rng):
    quartic = bc.Bregman(lambda X: (X**4).sum(1) / 4, lambda X: X**3, np.cbrt)
    X = rng.uniform(1, 2, (200, 3))
    Y = X + rng.normal(size=X.shape) * np.geomspace(1e-10, 1e-1, 200)[:, None]
    assert_allclose(bc.paired(X, Y, quartic), exact(bregman(power(4)), X, Y), rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "factor"),
    [("user", 1), ("reverse_user", 1), ("jensen_user", 0.25), ("symmetrized_user", None)],
)
def test_a_users_generator_matches_its_closed_form(name, factor, rng):
    X, Y = rng.normal(size=(2, 50, 4))
    M = np.eye(4) + 1
    M = M * factor if factor else 2 * M + np.eye(4) / 2 + 2 * M @ M
    expected = np.einsum("ij,jk,ik->i", X - Y, M, X - Y)
    assert_allclose(bc.paired(X, Y, MAKERS[name](4)), expected, rtol=1e-11)


CLOSE = [0.15, 0.35, 0.5], [0.15, 0.35, 0.50000000001]
ZEROS = [0, 0, 0.625, 0.375], [0, 0.25, 0.25, 0.5]
BYTES = np.array([[3, 250], [200, 10]], np.uint8)


@pytest.mark.parametrize(
    ("metric", "x", "y", "expected"),
    [
        ("js", *CLOSE, 2.5000004136768721e-23),
        ("kl", *CLOSE, 1.0000001654674155e-22),
        ("itakura_saito", *CLOSE, 2.0000003309081643e-22),
        ("kl", [1e9 + 1], [1e9], 4.9999999983333333e-10),
        ("kl", *ZEROS, 0.46480093025192907),
        ("reverse_kl", *ZEROS, np.inf),
        ("js", *ZEROS, 0.13263193974743892),
        ("kl", [7e12, 1], [3e-300, 1], 5027776928121706.2),
        ("js", [0, 0.5, 0.5], [5e-324, 0.25, 0.75], 0.033822075568605230),
        ("js", [1, 3, 4], [6, 2, 8], 1.3807448754178941),
        ("jensenshannon", [1, 3, 4], [6, 2, 8], 0.25574600284377560),
        ("euclidean", *BYTES, 310.49798711102782),
        ("kl", *BYTES, 749.11984098341041),
        ("kl", [1, 9], [4, 0.5], 19.127051459945592),
        ("kl", [4, 0.5], [1, 9], 9.5999915655314801),
        ("euclidean", [3e200, 0], [0, 4e200], 5e200),
        ("euclidean", [3e-200, 0], [0, 4e-200], 5e-200),
        ("cosine", [1e300, 1e300], [1e-300, 0], 1 - 0.5**0.5),
        ("hellinger", [1e308, 1e308], [0, 1], (1 - 0.5**0.5) ** 0.5),
    ],
)
@pytest.mark.parametrize("copies", [1, 300])
def test_known_values(metric, x, y, expected, copies):
    assert_allclose(bc.cdist([x] * copies, [y] * copies, metric), expected, rtol=1e-10)


def test_jensenshannon_of_close_and_proportional_rows():
    assert bc.paired([CLOSE[0]], [CLOSE[1]], "jensenshannon") == pytest.approx(3.5355e-12, 1e-4, 0)
    assert 0 <= bc.paired([[0.1, 0.2, 0.7]], [[0.3, 0.6, 2.1]], "jensenshannon") < 1e-15
