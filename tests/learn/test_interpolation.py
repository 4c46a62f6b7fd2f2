import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import LinearNDInterpolator
from scipy.optimize import linprog
from scipy.spatial import Delaunay
from scipy.special import softmax
from sklearn.metrics import r2_score
from threadpoolctl import threadpool_limits

from bregcore.learn.interpolation import DelaunayInterpolator


def grid(*axes):
    return np.array(list(product(*axes)), float)


def rotation(rng, d):
    return np.linalg.qr(rng.normal(size=(d, d)))[0]


def mixtures(rng, X, m, k):
    """Convex combinations of k rows each."""
    return np.einsum(
        "mk,mkd->md", rng.dirichlet(np.ones(k), m), X[rng.integers(len(X), size=(m, k))]
    )


def least_spread(X, q):
    """The linear programme that defines the Delaunay simplex."""
    constraints = np.vstack([(X - q).T, np.ones(len(X))])
    return linprog(np.square(X - q).sum(axis=1), A_eq=constraints, b_eq=np.eye(len(q) + 1)[-1]).fun


def rebuilt(X, found):
    return np.einsum("mk,mkd->md", found.weights, X[found.vertices])


def kuhn(table, Q):
    """Interpolation on an integer grid whose cells are cut along their main diagonals."""
    cells = np.minimum(Q.astype(int), np.array(table.shape) - 2)
    fractions, rows = Q - cells, np.arange(len(Q))
    result = table[tuple(cells.T)]
    for axis in np.argsort(-fractions, axis=1).T:
        before = table[tuple(cells.T)]
        cells[rows, axis] += 1
        result += fractions[rows, axis] * (table[tuple(cells.T)] - before)
    return result


SHAPES = {
    "uniform": lambda rng, n, d: rng.random((n, d)),
    "normal": lambda rng, n, d: rng.normal(size=(n, d)),
    "stretched": lambda rng, n, d: rng.random((n, d)) * np.geomspace(1, 300, d),
    "clusters": lambda rng, n, d: rng.normal(size=(n, d)) + 30 * rng.integers(2, size=(n, d)),
    "shell": lambda rng, n, d: (
        (X := rng.normal(size=(n, d))) / np.linalg.norm(X, axis=1)[:, None]
        * rng.uniform(0.9, 1, (n, 1))
    ),
}  # fmt: skip


@pytest.fixture(params=["mesh", "pivots"])
def either_way(request, monkeypatch):
    """Few points are served by a mesh, and many by pivoting alone."""
    if request.param == "pivots":
        monkeypatch.setattr("bregcore.learn.interpolation._SIMPLICES_PER_POINT", {})


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("n", "d", "m"), [(3000, 2, 2000), (80, 2, 20_000), (600, 3, 3000), (120, 5, 500)]
)
def test_equals_scipy(rng, shape, n, d, m):
    X, y = SHAPES[shape](rng, n, d), rng.random((n, 2))
    f, Q = DelaunayInterpolator(X, y), rng.uniform(X.min(axis=0), X.max(axis=0), (m, d))
    Q = np.vstack([Q, mixtures(rng, X, m, 2 * d)])
    assert_allclose(f(Q), LinearNDInterpolator(X, y)(Q), atol=1e-9)
    assert_allclose(f(X), y, atol=1e-11)


@pytest.mark.parametrize("rescale", [False, True])
@pytest.mark.parametrize("value_shape", [(), (1,), (3,), (2, 3), (0,)])
@pytest.mark.parametrize("unit", [1, 1 + 2j])
def test_is_called_as_scipy_is(rng, rescale, value_shape, unit):
    X, y = rng.random((60, 2)) * [1, 50], rng.random((60, *value_shape)) * unit
    u, v = np.linspace(-0.1, 1.1, 70), np.linspace(-5, 55, 90)
    calls = [
        (u[:, None], v),
        ((u[:, None], v),),
        (tuple(np.meshgrid(u, v)),),
        (u, 20),
        (0.5, 20),
        ((0.5, 20),),
        ([0.5, 20],),
        ([0.5, 20, 0.4, 30],),
        (X.reshape(3, 20, 2),),
        (np.empty((0, 2)),),
    ]
    for points in (X, tuple(X.T), X.tolist()):
        ours = DelaunayInterpolator(points, y, -7 * unit, rescale)
        theirs = LinearNDInterpolator(points, y, -7 * unit, rescale)
        for xi in calls:
            result, expected = ours(*xi), theirs(*xi)
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
            assert_allclose(result, expected, atol=1e-10)


def test_takes_a_triangulation_and_a_later_fill_value(rng):
    X, y = rng.random((30, 2)), rng.random(30)
    f = DelaunayInterpolator(Delaunay(X), y)
    f.fill_value = 4
    assert_allclose(f(np.vstack([X, [9, 9]])), [*y, 4], atol=1e-14)


@pytest.mark.parametrize(("n", "d"), [(1500, 8), (600, 20), (400, 50)])
def test_solves_the_linear_programme_in_many_dimensions(rng, n, d):
    X, slopes = rng.normal(size=(n, d)), rng.normal(size=(d, 3))
    Q = np.vstack([mixtures(rng, X, 5, 2 * d), mixtures(rng, X, 3, 3)])
    f = DelaunayInterpolator(X, X @ slopes + 1)
    assert_allclose(f(Q), Q @ slopes + 1, atol=1e-11)
    assert_allclose(f.locate(Q).spread, [least_spread(X, q) for q in Q], rtol=1e-7)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("n", "d"), [(2000, 2), (900, 3), (900, 8), (300, 21), (5, 9), (30, 1000)])
def test_projects_on_the_hull(rng, shape, n, d):
    X, y = SHAPES[shape](rng, n, d), rng.random(n)
    Q = X.mean(axis=0) + X.std(axis=0) * rng.normal(size=(60, d)) * rng.choice([1, 3, 100], (60, 1))
    f = DelaunayInterpolator(X, y, outside="project")
    found = f.locate(Q)
    nearest, size = rebuilt(X, found), np.abs(X).max()
    assert (found.weights >= 0).all()
    assert_allclose(found.weights.sum(axis=1), 1)
    assert_allclose(found.distance, np.linalg.norm(Q - nearest, axis=1), atol=1e-10 * size)
    # The nearest point is the one with no row beyond the plane that faces the query.
    beyond = np.einsum("md,mnd->mn", Q - nearest, X - nearest[:, None]).max(axis=1)
    assert (beyond <= 1e-11 * size * (size + found.distance)).all()
    filled = DelaunayInterpolator(X, y)
    assert_array_equal(found.inside, ~np.isnan(filled(Q)))
    assert_allclose(f(Q), filled(nearest), atol=1e-8)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("offset", [0, 1e8])
@pytest.mark.parametrize("sides", [(30, 30), (8, 7, 6), (4, 4, 4, 4), (3,) * 6, (2,) * 10])
def test_a_grid_has_one_triangulation(rng, sides, offset):
    X, table = grid(*map(range, sides)), rng.random(sides)
    top, shuffle = np.array(sides) - 1, rng.permutation(len(X))
    Q = rng.uniform(-0.3, top + 0.3, (1200, len(sides)))
    Q[:400] = np.round(4 * Q[:400]) / 4  # on faces of every dimension
    Q = (Q + offset) - offset
    on_hull = np.clip(Q, 0, top)
    expected, X, y = kuhn(table, on_hull), X[shuffle] + offset, table.ravel()[shuffle]
    assert_allclose(DelaunayInterpolator(X, y)(on_hull + offset), expected, atol=1e-12)
    projected = DelaunayInterpolator(X, y, outside="project")(Q + offset)
    assert_allclose(projected, expected, atol=1e-12 + 1e-14 * offset)
    assert_array_equal(np.isnan(DelaunayInterpolator(X, y)(Q + offset)), (Q != on_hull).any(axis=1))


@pytest.mark.parametrize("rescale", [False, True])
def test_an_uneven_stretched_grid_has_one_triangulation(rng, rescale):
    axes, table = [np.cumsum(rng.uniform(0.2, 1, 25)) * s for s in (1e3, 0.1)], rng.random((25, 25))
    cells = np.clip(rng.uniform(-1, 25, (500, 2)), 0, 24)
    Q = np.column_stack([np.interp(cells[:, j], range(25), axes[j]) for j in range(2)])
    f = DelaunayInterpolator(grid(*axes), table.ravel(), rescale=rescale)
    assert_allclose(f(Q), kuhn(table, cells), atol=1e-9)


@pytest.mark.parametrize("offset", [0, 1e3, 1e8])
@pytest.mark.parametrize(
    ("side", "d", "width"), [(40, 2, 2), (9, 3, 3), (4, 5, 5), (20, 2, 3), (7, 3, 12)]
)
def test_a_rotated_grid_is_interpolated_within_its_cells(rng, side, d, width, offset):
    """Rounding leaves its sides not quite flat, which must not join distant rows."""
    cells, turn = grid(*[range(side)] * d), rotation(rng, width)[:d]
    Q = rng.uniform(-2, side + 1, (600, d))
    on_hull = np.clip(Q, 0, side - 1)
    X, y = cells @ turn + offset, np.square(cells).sum(axis=1)
    expected = (np.square(on_hull) + on_hull % 1 * (1 - on_hull % 1)).sum(axis=1)
    tolerance = 1e-9 + 1e-12 * offset
    assert_allclose(DelaunayInterpolator(X, y)(on_hull @ turn + offset), expected, atol=tolerance)
    f = DelaunayInterpolator(X, y, outside="project")
    assert_allclose(f(Q @ turn + offset), expected, atol=tolerance)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("name", ["circle", "sphere", "rotated grid", "compositions"])
def test_is_continuous_where_rows_share_spheres(rng, name):
    angles, cube = np.arange(24) * np.pi / 12, grid(*[range(-5, 6)] * 3)
    X = {
        "circle": np.column_stack([np.cos(angles), np.sin(angles)]),
        "sphere": cube[np.square(cube).sum(axis=1) == 26],
        "rotated grid": cube @ rotation(rng, 3) + 1e5,
        "compositions": (parts := grid(*[range(7)] * 4))[parts.sum(axis=1) == 6] / 6,
    }[name]
    f, Q = DelaunayInterpolator(X, rng.random(len(X))), mixtures(rng, X, 150, 5)
    # The simplices fit together if any point of one, asked for afresh, is given that same one.
    vertices = f.locate(Q).vertices
    vertices = vertices[(vertices >= 0).all(axis=1)]
    weights = rng.dirichlet(np.ones(f.dim + 1), len(vertices))
    others = np.einsum("mk,mkd->md", weights, X[vertices])
    again = np.vstack([f.locate(q).vertices for q in others])
    assert_array_equal(np.sort(again), np.sort(vertices))


@pytest.mark.parametrize(("n", "d"), [(1500, 2), (400, 3)])
def test_many_rows_on_one_sphere_have_one_triangulation(rng, monkeypatch, n, d):
    """If triangles overlapped, a point of one would often be given another."""
    X = rng.normal(size=(n, d))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    Q = rng.uniform(-0.5, 0.5, (600, d))
    by_mesh = np.sort(DelaunayInterpolator(X, X).locate(Q).vertices)
    others = np.einsum("mk,mkd->md", rng.dirichlet(np.ones(d + 1), len(Q)), X[by_mesh])
    assert_array_equal(np.sort(DelaunayInterpolator(X, X).locate(others).vertices), by_mesh)
    monkeypatch.setattr("bregcore.learn.interpolation._SIMPLICES_PER_POINT", {})
    assert_array_equal(np.sort(DelaunayInterpolator(X, X).locate(others).vertices), by_mesh)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("units", [(1e5, 1), (1, 1e7), (1e6, 1, 1e3)])
def test_a_grid_of_thin_cells_has_one_triangulation(rng, units):
    sides = [9] * len(units)
    table, cells = rng.random(sides), rng.uniform(0, 8, (500, len(units)))
    f = DelaunayInterpolator(grid(*map(range, sides)) * units, table.ravel())
    assert_allclose(f(cells * units), kuhn(table, cells), atol=1e-7)


def test_rounding_does_not_leave_the_hull():
    X = grid(range(3), range(3))
    f, speck = DelaunayInterpolator(X, X.sum(axis=1)), 0.3 - (0.1 + 0.2)
    assert_allclose(f(speck, [speck, 0.5, 2, -1e-12]), [0, 0.5, 2, np.nan], atol=1e-15)


@pytest.mark.parametrize("d", [1, 2, 3])
def test_a_query_may_carry_the_rounding_of_distant_rows(rng, d):
    """All the neighbours of the corner are far closer to it than that rounding."""
    X = np.vstack([1e-9 * rng.random((40, d)), np.zeros(d), rng.random((40, d))])
    f = DelaunayInterpolator(X, X.sum(axis=1))
    assert_allclose(f(np.outer([-1e-16, -1e-12], np.ones(d))), [0, np.nan], atol=1e-15)


def test_an_outlier_does_not_widen_the_hull(rng):
    X = np.vstack([rng.random((200, 2)), [1e30, 1e30]])
    assert np.isnan(DelaunayInterpolator(X, X[:, 0])(-0.01, -0.01))


@pytest.mark.parametrize("n", [20, 300])
def test_a_dense_grid_of_queries_in_three_columns(rng, n):
    X, y, Q = rng.random((n, 3)), rng.random(n), grid(*[np.linspace(0, 1, 30)] * 3)
    assert_allclose(DelaunayInterpolator(X, y)(Q), LinearNDInterpolator(X, y)(Q), atol=1e-10)


@pytest.mark.usefixtures("either_way")
def test_nan_can_propagate_as_in_scipy(rng):
    X, y, Q = rng.random((60, 2)), rng.random((60, 2)), rng.random((900, 2))
    y[::9, 0] = Q[::7, 1] = np.nan
    f = DelaunayInterpolator(X, y, -1, nan_policy="propagate")
    assert_allclose(f(Q), LinearNDInterpolator(X, y, -1)(Q), atol=1e-10)
    assert_allclose(f(np.vstack([Q, X]))[len(Q) :], y, atol=1e-12)
    assert (f.locate(Q).vertices[::7] == -1).all()
    with pytest.raises(ValueError, match=r"values\[0, 0\] is nan.*nan_policy"):
        DelaunayInterpolator(X, y)


def test_the_grid_at_a_large_offset():
    X = grid(range(5), range(5))
    f = DelaunayInterpolator(X + 1e8, np.square(X).sum(axis=1))
    Q = np.array([[1.25, 2.5], [0, 0], [4, 1.5], [4.00001, 1.5]]) + 1e8
    assert_allclose(f(Q), [8.25, 0, 18.5, np.nan], atol=1e-13)


@pytest.mark.parametrize(("offset", "scale"), [(1e8, 1), (1e12, 1), (0, 2.0**-900), (0, 2.0**900)])
def test_offset_and_scale_do_not_matter(rng, offset, scale):
    X, Q = np.split((30 * rng.random((3500, 2)) + offset) - offset, [500])
    y = rng.random(500)
    f = DelaunayInterpolator(X * scale + offset, y)
    expected = LinearNDInterpolator(X, y)(Q)
    inside = ~np.isnan(expected)
    assert_allclose(f(Q * scale + offset)[inside], expected[inside], atol=1e-9)


def test_rows_on_many_scales(rng):
    X = rng.normal(size=(600, 2)) * np.geomspace(1e-20, 1e10, 600)[:, None]
    Q = X[50:-50] @ rotation(rng, 2)
    assert_allclose(DelaunayInterpolator(X, X)(Q), Q, rtol=1e-9)


def test_an_outlier_does_not_flatten_the_rest(rng):
    X, y, Q = rng.random((200, 2)), rng.random(200), rng.uniform(0.3, 0.7, (50, 2))
    f = DelaunayInterpolator(np.vstack([X, [1e30, 1e30]]), [*y, 0])
    assert_allclose(f(Q), LinearNDInterpolator(X, y)(Q), atol=1e-10)


@pytest.mark.parametrize("far", [1e6, 1e20, 1e308])
def test_far_queries(far):
    X, Q = grid(range(150), range(150)), np.array([[far, far], [-far, far], [-far, -far]])
    assert np.isnan(DelaunayInterpolator(X, X)(Q)).all()
    assert_allclose(
        DelaunayInterpolator(X, X, outside="project")(Q), [[149, 149], [0, 149], [0, 0]]
    )


@pytest.mark.parametrize("types", [("f8", "f8"), ("f4", "f4"), ("f4", "f8")])
@pytest.mark.parametrize("d", [3, 5])
def test_probability_vectors(rng, d, types):
    P, y = rng.dirichlet(np.ones(d), 300), rng.random(300)
    Q, plane = rng.dirichlet(np.ones(d), 400), np.linalg.svd(np.ones((1, d)))[2][1:].T
    f = DelaunayInterpolator(P.astype(types[0]).astype(types[1]), y)
    expected = LinearNDInterpolator(P @ plane, y)(Q @ plane)
    assert f.dim == d - 1
    assert_allclose(f(Q.astype(types[1])), expected, atol=1e-9 if types[0] == "f8" else 1e-3)
    assert np.isnan(f(Q + 1e-4)).all()
    projecting, inside = DelaunayInterpolator(P, y, outside="project"), ~np.isnan(expected)
    assert_allclose(projecting(Q + 3)[inside], expected[inside], atol=1e-9)
    assert_allclose(projecting.locate(Q + 3).distance[inside], 3 * np.sqrt(d))


def test_confident_float32_probabilities(rng):
    P = softmax(rng.normal(size=(900, 3)) * 5 + [18, 0, 0], axis=1).astype(np.float32)
    f = DelaunayInterpolator(P, P)
    Q = mixtures(rng, P, 300, 3).astype(np.float32)
    assert f.dim == 2
    assert_allclose(f(Q), Q, atol=2e-6)


def test_probability_vectors_with_zeros(rng):
    P = rng.dirichlet(np.ones(4), 500) * (rng.random((500, 4)) < 0.6)
    P = np.vstack([np.eye(4), P[P.any(axis=1)]])
    P, Q = np.split(P / P.sum(axis=1, keepdims=True), [-60])
    spread = DelaunayInterpolator(P, P).locate(Q).spread
    assert_allclose(spread, [least_spread(P, q) for q in Q], atol=1e-8)


@pytest.mark.parametrize("rescale", [False, True])
def test_constant_columns(rng, rescale):
    X, y, Q = rng.random((90, 2)), rng.random(90), rng.random((99, 2))
    f = DelaunayInterpolator((X[:, 0], 0.1, X[:, 1], 0), y, rescale=rescale)
    expected = LinearNDInterpolator(X, y, rescale=rescale)(Q)
    assert_allclose(f(Q[:, 0], 0.1, Q[:, 1], 0), expected, atol=1e-10)
    assert np.isnan(f(Q[:, 0], 0.2, Q[:, 1], 0)).all()


def test_one_column(rng):
    x, y, q = rng.random(500), rng.random(500), rng.uniform(-0.2, 1.2, 3000)
    xs, ys = np.sort(x), y[np.argsort(x)]
    assert_allclose(DelaunayInterpolator(x, y)(q), np.interp(q, xs, ys, np.nan, np.nan), atol=1e-9)
    f = DelaunayInterpolator(x[:, None], y, outside="project")
    assert_allclose(f(q[:, None]), np.interp(q, xs, ys), atol=1e-9)
    assert_allclose(f(0.5), np.interp(0.5, xs, ys))


def test_too_few_points_span_a_flat():
    Q = [[1, 2, 3], [2, 2, 3], [2, 5, 3], [9, 0, 0]]
    for points, values, dim, filled, projected in [
        ([[1, 2, 3]], [5], 0, [5, np.nan, np.nan, np.nan], [5, 5, 5, 5]),
        ([[1, 2, 3]] * 2, [4, 6], 0, [5, np.nan, np.nan, np.nan], [5, 5, 5, 5]),
        ([[1, 2, 3], [3, 2, 3]], [5, 7], 1, [5, 6, np.nan, np.nan], [5, 6, 6, 7]),
    ]:
        f = DelaunayInterpolator(points, values)
        assert f.dim == dim
        assert f.locate(Q).vertices.shape == (4, dim + 1)
        assert_allclose(f(Q), filled)
        assert_allclose(DelaunayInterpolator(points, values, outside="project")(Q), projected)


def test_duplicates_get_their_mean(rng):
    X, Q = rng.normal(size=(40, 2)), rng.normal(size=(200, 2))
    X[0] = 0
    picks = np.r_[np.arange(40), rng.integers(30, size=3000), 0]
    points, y = X[picks], rng.random(len(picks)) * (1 + 1j)
    points[-1] = -0.0
    means = np.array([y[picks == i].mean() for i in range(40)])
    f = DelaunayInterpolator(points, y)
    assert_allclose(f(Q), LinearNDInterpolator(X, means)(Q))
    assert_allclose(f.values, means[picks])
    assert f.locate(Q).vertices.max() < 40


def test_near_duplicates(rng):
    X = np.repeat(rng.random((60, 3)), 20, axis=0) + 1e-15 * rng.normal(size=(1200, 3))
    Q = mixtures(rng, X, 500, 3)
    assert_allclose(DelaunayInterpolator(X, X)(Q), Q, atol=1e-12)
    y = rng.random(1200)
    f = DelaunayInterpolator(X, y)
    assert_allclose(f(X), f.values, atol=1e-12)


@pytest.mark.parametrize("gap", [1e-16, 1e-15, 4e-15, 1e-13, 1e-11])
@pytest.mark.parametrize("d", [2, 3, 4])
@pytest.mark.parametrize("on_grid", [False, True])
def test_near_duplicates_do_not_widen_a_face(rng, on_grid, d, gap):
    X = grid(*[range(4)] * d) if on_grid else 3 * rng.random((60, d))
    Q = rng.uniform(-2, 5, (400, d))
    copies = np.repeat(X, 30, axis=0) + gap * rng.normal(size=(30 * len(X), d))
    found = DelaunayInterpolator(copies, copies[:, 0], outside="project").locate(Q)
    clean = DelaunayInterpolator(X, X[:, 0], outside="project").locate(Q)
    assert_allclose(found.distance, clean.distance, atol=1e-8)
    assert_allclose(found.spread, clean.spread, atol=1e-6)
    nearest = rebuilt(X, clean)[:5]
    assert_allclose(found.spread[:5], [least_spread(X, q) for q in nearest], atol=1e-6)


@pytest.mark.parametrize("gap", [1e-16, 1e-15, 1e-13, 1e-10])
@pytest.mark.parametrize("d", [2, 3])
def test_the_mesh_chooses_among_near_duplicates_as_pivoting_does(rng, monkeypatch, d, gap):
    X = rng.random((90, d))
    twins = np.repeat(X[:20], 2, axis=0) + gap * rng.normal(size=(40, d))
    X, y = np.vstack([X, twins]), rng.random(130)
    Q = np.vstack([rng.random((1000, d)), X, twins + gap * rng.normal(size=(40, d))])
    by_mesh = DelaunayInterpolator(X, y)(Q)
    monkeypatch.setattr("bregcore.learn.interpolation._SIMPLICES_PER_POINT", {})
    assert_allclose(by_mesh, DelaunayInterpolator(X, y)(Q), atol=1e-10)


@pytest.mark.parametrize("gap", [1e-16, 1e-13, 1e-10])
def test_near_duplicates_in_one_column(rng, gap):
    x = np.unique(rng.random((60, 1)) + gap * rng.normal(size=(60, 3)))
    y, q = rng.random(len(x)), np.r_[rng.random(500), x, x + gap * rng.normal(size=len(x))]
    f = DelaunayInterpolator(x[::-1], y[::-1], outside="project")
    assert_allclose(f(q), np.interp(q, x, y), atol=1e-14)


@pytest.mark.parametrize("name", ["grid", "random", "skew lines"])
def test_earlier_calls_do_not_change_the_bits(rng, name):
    """Two skew lines have a simplex for every pair of segments: more than there is room to keep."""
    along, zeros = np.linspace(-1, 1, 60), np.zeros(60)
    X = {
        "grid": grid(*[range(6)] * 3),
        "random": rng.random((200, 3)),
        "skew lines": np.vstack([np.c_[along, zeros, zeros], np.c_[zeros, along, zeros + 1]]),
    }[name]
    y, Q = np.square(X).sum(axis=1), np.round(mixtures(rng, X, 6000, 3) * 64) / 64
    f, g = DelaunayInterpolator(X, y), DelaunayInterpolator(X, y)
    first = f(Q)
    assert_array_equal(f(Q), first)
    g(Q[::-2])
    assert_array_equal(g(Q), first)
    assert_allclose(first, LinearNDInterpolator(X, y)(Q), atol=1e-8)


@pytest.mark.parametrize("rescale", [False, True])
def test_vertices_weights_and_error_bound(rng, rescale):
    X, Q = rng.random((300, 3)) * [1, 2, 3], rng.random((20, 30, 3)) * [1, 2, 3]
    f = DelaunayInterpolator(X, np.square(X).sum(axis=1), rescale=rescale)
    found = f.locate(Q)
    assert_allclose((found.weights * f.values[found.vertices]).sum(axis=-1), f(Q))
    assert_array_equal(found.inside, Delaunay(X).find_simplex(Q) >= 0)
    assert (found.vertices[~found.inside] == -1).all()
    assert_allclose(found.error_bound(2), f(Q) - np.square(Q).sum(axis=-1), atol=1e-12)

    wave = DelaunayInterpolator(X, np.sin(3 * X[:, 0]), rescale=rescale, outside="project")
    found = wave.locate(Q)
    assert (np.abs(wave(Q) - np.sin(3 * Q[..., 0])) <= found.error_bound(9, slope=3)).all()
    assert_array_equal(np.isinf(found.error_bound(9)), ~found.inside)


def test_layouts_pickling_and_later_changes(rng):
    B, y, Q = rng.random((400, 9)), rng.random(200), rng.random((300, 3))
    X = B[::-2, ::3]
    expected = DelaunayInterpolator(X.copy(), y)(Q)
    for layout in (np.asfortranarray, lambda A: A.astype(">f8"), lambda A: A):
        f = DelaunayInterpolator(layout(X), layout(y))
        assert_array_equal(f(layout(Q)), expected)
    X[:], y[:] = 1, 1
    assert_array_equal(f(Q), expected)
    assert_array_equal(pickle.loads(pickle.dumps(f))(Q), expected)


@pytest.mark.parametrize(("n", "d", "m"), [(300, 2, 50_000), (500, 7, 300)])
def test_threads_do_not_change_the_bits(rng, n, d, m):
    X, y, Q = rng.random((n, d)), rng.random(n), rng.random((m, d))
    with threadpool_limits(1):
        alone = DelaunayInterpolator(X, y, outside="project")(Q)
    with threadpool_limits(2), ThreadPoolExecutor(3) as pool:
        for result in pool.map(DelaunayInterpolator(X, y, outside="project"), [Q] * 3):
            assert_array_equal(result, alone)


def test_ctrl_c_stops_it(rng, assert_interruptible):
    X = rng.normal(size=(3000, 60))
    f, Q = DelaunayInterpolator(X, X[:, 0], outside="project"), rng.normal(size=(50_000, 60)) / 9
    assert_interruptible(lambda: f(Q), seconds=2)
    assert_allclose(f(X[:3]), X[:3, 0])


@pytest.mark.parametrize("name", ["kin8nm", "sarcos"])
def test_predicts_robot_arms(dataset, name):
    X, y = dataset(name)["X"], dataset(name)["y"]
    held = np.arange(len(X)) % 10 == 0
    f = DelaunayInterpolator(X[~held], y[~held], rescale=True, outside="project")
    assert r2_score(y[held], f(X[held])) > 0.75


TRIANGLE = [[0, 0], [1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"points": np.empty((0, 2)), "values": []}, "points has no rows"),
        ({"points": np.empty((3, 0))}, "points has no columns"),
        ({"points": np.ones((3, 2, 2))}, "points must be 2-D"),
        ({"points": [[0, 0], [1, np.nan], [0, 1]]}, r"points\[1, 1\] is nan"),
        ({"points": ([0, 1, 0], [0, 1])}, "points must broadcast"),
        ({"values": [1, 2]}, "one entry per point, 3 in all"),
        ({"values": [1, 2, np.inf]}, r"values\[2\] is inf"),
        ({"values": [1, [2, 3], 4]}, "values must be a rectangular"),
        ({"values": list("abc")}, "values must hold real numbers"),
        ({"fill_value": 1j}, "fill_value must be one number"),
        ({"outside": "nearest"}, "outside must be one of"),
    ],
)
def test_refuses_bad_data(changes, message):
    with pytest.raises(ValueError, match=message):
        DelaunayInterpolator(**{"points": TRIANGLE, "values": [1, 2, 3], **changes})


@pytest.mark.parametrize(
    ("xi", "message"),
    [
        (([[0, 0, 0]],), "xi has 3 columns, but points has 2"),
        (([0, 0, 0],), "xi has 3 columns"),
        ((0.5,), "xi has 1 columns"),
        (([[0, 0], [np.nan, 0]],), r"xi\[1, 0\] is nan"),
        ((np.inf, 0), r"xi\[0, 0\] is inf"),
        (([0, 1], [0, 1, 2]), "xi must broadcast"),
        ((), "xi is empty"),
    ],
)
def test_refuses_bad_queries(xi, message):
    with pytest.raises(ValueError, match=message):
        DelaunayInterpolator(TRIANGLE, [1, 2, 3])(*xi)


def test_refuses_a_negative_curvature_and_a_huge_result():
    f, line = DelaunayInterpolator(TRIANGLE, [1, 2, 3]), np.zeros(10**6)
    with pytest.raises(ValueError, match="curvature must be"):
        f.locate(0, 0).error_bound(-1)
    with pytest.raises(MemoryError, match="a block at a time"):
        f(line, line[:, None])


@pytest.mark.parametrize("d, n", [(6, 64), (8, 256), (8, 60), (10, 100)])
@pytest.mark.parametrize("inward", [1e-9, 1e-5, 1e-3, 1e-2])
def test_queries_just_inside_a_two_level_design(rng, d, n, inward):
    points = (rng.permutation(2**d)[:n, None] >> np.arange(d) & 1).astype(float)
    queries = points[rng.integers(n, size=(2, 700))].mean(axis=0)
    queries += inward * (points.mean(axis=0) - queries)
    for outside in ("fill", "project"):
        found = DelaunayInterpolator(points, points, outside=outside)(queries)
        assert_allclose(found, queries, rtol=0, atol=1e-12)
