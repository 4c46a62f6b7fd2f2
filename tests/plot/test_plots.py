import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.path import Path
from scipy import sparse
from scipy.spatial import Delaunay
from scipy.special import kl_div, xlogy

import bregcore as bc
from bregcore import datasets, plot
from bregcore.centers import enclosing_ball
from bregcore.learn import DelaunayInterpolator
from bregcore.neighbors import BallTree
from bregcore.transitive import minimum_spanning_tree

TRIANGLE = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
ENTROPY = bc.Bregman(lambda X: (xlogy(X, X) - X).sum(1), np.log, np.exp)


@pytest.fixture
def ax():
    return Figure().add_subplot()


def rim_of(ax):
    return next(patch for patch in ax.patches if patch.get_gid() == "ball").get_xy()


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
@pytest.mark.parametrize(
    "metric", ["euclidean", "kl", "reverse_kl", "itakura_saito", "reverse_csiszar", "js", ENTROPY]
)
def test_a_rim_lies_at_the_radius(ax, metric, scale):
    X = datasets.clusters(50)[0] * scale
    ball = enclosing_ball(X, metric)
    assert plot.ball(ball, X, ax=ax) is ax
    np.testing.assert_allclose(ball.distances(rim_of(ax)), ball.radius, rtol=1e-6)


@pytest.mark.parametrize("metric", ["kl", "reverse_kl", "kl_simplex", "jensenshannon", "euclidean"])
def test_a_rim_on_the_simplex_parts_inside_from_outside(ax, metric, rng):
    X = rng.dirichlet([2, 3, 9], 30)
    ball = enclosing_ball(X, metric)
    plot.ball(ball, X, ax=ax)
    probes = rng.dirichlet([1, 1, 1], 2000)
    clear = np.abs(ball.distances(probes) / ball.radius - 1) > 0.02
    drawn = Path(rim_of(ax)).contains_points(probes @ TRIANGLE)
    assert (drawn == ball.contains(probes))[clear & (probes.min(axis=1) > 0.01)].all()


@pytest.mark.parametrize(
    ("X", "metric"),
    [
        ([[2, 7]] * 3, "kl"),
        ([[1, 0], [0, 1]], "kl"),
        ([[1, 0], [3, 0]], "reverse_kl"),
        ([[1, 9], [4, 1]], "kl_simplex"),
        ([[5, 0, 0], [0, 3, 1], [1, 1, 9]], bc.KullbackLeibler(1, normalize=True)),
        ([[0.01, 3], [3, 0.01]], ENTROPY),
        ([[-9, 1], [2, -9]], "reverse_exponential"),
    ],
)
def test_balls_that_touch_walls_or_have_no_size(ax, X, metric):
    ball = enclosing_ball(X, metric)
    plot.ball(ball, X, ax=ax)
    plot.ball_trace(ball, X, ax=ax)
    assert np.isfinite(rim_of(ax)).all()


def test_a_trace_shows_the_centres_and_the_core_set(ax):
    X = datasets.clusters(50)[0]
    ball = enclosing_ball(X, "reverse_kl", method="bbc", max_iter=5, random_state=0)
    plot.ball_trace(ball, X, ax=ax)
    drawn = dict(zip(*ax.get_legend_handles_labels()[::-1], strict=True))
    np.testing.assert_array_equal(drawn["path of the centre"].get_xydata(), ball.trace.centers)
    np.testing.assert_array_equal(drawn["core-set"].get_offsets(), X[ball.coreset])


def test_a_histogram_counts_infinite_rows_apart(ax):
    plot.ball_distances(enclosing_ball([[1, 0], [2, 0]], "kl"), [[1, 0], [1, 1], [3, 0]], ax=ax)
    assert sum(bar.get_height() for bar in ax.patches) == 2
    assert "1 more" in ax.get_xlabel()


def test_voronoi_colours_follow_the_nearest_site(ax):
    sites = np.array([[1, 9], [4, 0.5], [2, 2]])
    (image,) = plot.voronoi(sites, "reverse_kl", ax=ax).images
    left, right, bottom, top = image.get_extent()
    middles = (np.arange(600) + 0.5) / 600
    points = np.dstack(
        np.meshgrid(left + middles * (right - left), bottom + middles * (top - bottom))
    )
    nearest = kl_div(sites, points[:, :, None]).sum(axis=3).argmin(axis=2)
    red = np.asarray(image.get_array())[..., 0] + np.asarray(image.get_array())[..., 1]
    pale = image.get_array()[..., 3] < 1
    assert len({*zip(nearest[pale], red[pale], strict=True)}) == len({*red[pale]}) == 3


def test_clusters_dash_the_edges_between_them(ax):
    X = [[0, 0], [0, 1], [5, 0], [5, 2]]
    plot.clusters(X, ["_a", "_a", "$b$", "$b$"], minimum_spanning_tree(X)[1], ax=ax)
    handles, labels = ax.get_legend_handles_labels()
    assert labels == [r"\$b\$", " _a", "tree", "edges between clusters"]
    assert sorted(handles[3].get_segments()[0].tolist()) == [[0, 0], [5, 0]]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n", [1, 2, 3, 40])
def test_wide_rows_are_drawn_by_principal_components(ax, form, n):
    X = datasets.topic_rows(n, 6)
    plot.clusters(form(X), np.zeros(n), ax=ax)
    centered = X - X.mean(axis=0)
    scores = np.abs(centered @ np.linalg.svd(centered)[2][:2].T)
    drawn = np.abs(ax.collections[0].get_offsets())
    np.testing.assert_allclose(drawn, scores, atol=1e-4)


def test_a_matrix_is_sorted_by_cluster(ax):
    D = np.arange(9.0).reshape(3, 3)
    plot.distance_matrix(D, [1, 0, 1], names=list("abc"), ax=ax)
    np.testing.assert_array_equal(ax.images[0].get_array(), D[np.ix_([1, 0, 2], [1, 0, 2])])
    assert [tick.get_text() for tick in ax.get_yticklabels()] == list("bac")


def test_trees_show_every_node(ax):
    tree = BallTree(datasets.cantor_points(32), leaf_size=1)
    assert len(plot.tree_balls(tree, ax=ax).collections[0].get_offsets()) == 63
    links, leaves = plot.tree_structure(tree, ax=Figure().add_subplot()).collections
    assert len(links.get_segments()) == 63
    assert sorted(leaves.get_offsets()[:, 0]) == list(np.arange(32) + 0.5)


def test_the_simplex_is_qhulls_and_its_circle_is_empty(ax, rng):
    points, query = rng.random((40, 2)), [0.5, 0.5]
    plot.delaunay_simplex(DelaunayInterpolator(points, points[:, 0]), query, ax=ax)
    triangle, circle = ax.patches
    qhull = Delaunay(points)
    corners = points[qhull.simplices[qhull.find_simplex(query)]]
    assert sorted(triangle.get_xy()[:3].tolist()) == sorted(corners.tolist())
    assert np.linalg.norm(points - circle.center, axis=1).min() == pytest.approx(circle.radius)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.ball(enclosing_ball(np.eye(4))), "ball_distances"),
        (lambda: plot.ball(enclosing_ball(2 * np.eye(3)), 2 * np.eye(3)), "sum to 1"),
        (lambda: plot.ball(enclosing_ball(np.eye(2)), [[1, 0]]), "fitted to"),
        (lambda: plot.voronoi([[1, -1]], "kl"), r"sites\[0, 1\]"),
        (lambda: plot.clusters([[1, np.nan]], [0]), r"X\[0, 1\]"),
        (lambda: plot.clusters(np.eye(2), [0]), "labels must have 2"),
        (lambda: plot.clusters(np.eye(2), [0, 1], [[0, 2]]), "edges must be"),
        (lambda: plot.distance_matrix([1, 2, 3]), "squareform"),
        (lambda: plot.tree_balls(BallTree(np.eye(3))), "tree_structure"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
