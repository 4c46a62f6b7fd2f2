"""The shape of each construction's tree, against plain versions of the algorithms."""

from itertools import combinations

import numpy as np
import pytest
from catalog import brute_force_knn
from numpy.testing import assert_allclose, assert_array_equal

from bregcore.datasets import cantor_points
from bregcore.neighbors import BallTree
from bregcore.neighbors.constructions import CONSTRUCTIONS

every_construction = pytest.mark.parametrize("construction", CONSTRUCTIONS)


def around(a, b):
    """The smallest ball around two, each a centre and a radius."""
    apart = np.linalg.norm(a[0] - b[0])
    radius = (apart + a[1] + b[1]) / 2
    if radius <= max(a[1], b[1]):
        return a if a[1] >= b[1] else b
    return a[0] + (radius - a[1]) / apart * (b[0] - a[0]), radius


def groups(balls):
    return {frozenset(balls.members(node).tolist()) for node in range(len(balls.radii))}


@every_construction
@pytest.mark.parametrize("leaf_size", [1, 8])
@pytest.mark.parametrize("with_radii", [False, True])
def test_each_ball_holds_what_is_below(construction, leaf_size, with_radii, rng):
    X, radii = rng.normal(size=(200, 3)), rng.random(200) * with_radii
    options = {"radii": radii} if with_radii else {}
    balls = BallTree(X, construction=construction, leaf_size=leaf_size, **options).balls()
    assert_array_equal(balls.members(0), np.arange(200))
    for node, children in enumerate(balls.children):
        ids, center, radius = balls.members(node), balls.centers[node], balls.radii[node]
        assert (np.linalg.norm(X[ids] - center, axis=1) + radii[ids] <= radius + 1e-12).all()
        assert (children[0] < 0) == (len(ids) <= leaf_size)
        if children[0] >= 0:
            smallest = around(*((balls.centers[i], balls.radii[i]) for i in children))
            assert_allclose(radius, smallest[1], rtol=1e-12)
            assert_array_equal(balls.depths[children], balls.depths[node] + 1)
    assert balls.volume == pytest.approx(4 / 3 * np.pi * (balls.radii**3).sum())


def test_kd_splits_the_widest_column_at_the_median(rng):
    X = rng.normal(size=(45, 4))

    def halves(ids):
        yield frozenset(ids.tolist())
        if len(ids) > 1:
            ids = ids[np.argsort(X[ids, np.argmax(np.ptp(X[ids], axis=0))])]
            yield from halves(ids[: len(ids) // 2])
            yield from halves(ids[len(ids) // 2 :])

    assert groups(BallTree(X, leaf_size=1).balls()) == set(halves(np.arange(45)))


def test_top_down_takes_the_split_of_least_volume(rng):
    X = rng.normal(size=(30, 3))

    def volume(ids):
        ball = X[ids[0]], 0
        for i in ids:
            ball = around(ball, (X[i], 0))
        return ball[1] ** 3

    splits = [(order[:t], order[t:][::-1]) for order in np.argsort(X.T) for t in range(1, 30)]
    best = min(splits, key=lambda sides: volume(sides[0]) + volume(sides[1]))
    balls = BallTree(X, construction="top_down", leaf_size=1).balls()
    assert {*map(frozenset, best)} == {frozenset(balls.members(i)) for i in balls.children[0]}


def test_bottom_up_always_joins_the_best_pair(rng):
    X, radii = rng.normal(size=(50, 2)), rng.random(50) / 100
    free = {frozenset([i]): (X[i], radii[i]) for i in range(50)}
    expected = set(free)
    while len(free) > 1:
        a, b = min(combinations(free, 2), key=lambda pair: around(*map(free.get, pair))[1])
        free[a | b] = around(free.pop(a), free.pop(b))
        expected.add(a | b)
    assert (
        groups(BallTree(X, construction="bottom_up", leaf_size=1, radii=radii).balls()) == expected
    )


def test_volumes_on_cantor_points():
    X = cantor_points(2000)
    volume = {c: BallTree(X, construction=c, leaf_size=1).balls().volume for c in CONSTRUCTIONS}
    assert max(volume["bottom_up"], volume["insertion"], volume["top_down"]) < volume["kd"]
    assert volume["insertion"] < volume["cheap_insertion"]


@every_construction
@pytest.mark.parametrize("kind", ["sorted", "doubling", "copies", "one_row", "wide"])
def test_awkward_rows(construction, kind, rng):
    X = {
        "sorted": lambda: np.arange(10_000.0)[:, None] * [1, 2],
        "doubling": lambda: 2.0 ** np.arange(-500, 500)[:, None],
        "copies": lambda: rng.integers(0, 3, (20_000, 2)),
        "one_row": lambda: np.ones((5000, 3)),
        "wide": lambda: rng.normal(size=(300, 1000)) * 100,
    }[kind]()
    tree = BallTree(X, construction=construction, leaf_size=4)
    assert_array_equal(tree.query(X[-5:], 6), brute_force_knn(X, X[-5:], 6, "euclidean"))
    balls = tree.balls()
    assert balls.depths.min() == 0
    assert np.isfinite(balls.log_volume) or kind == "one_row"


@pytest.mark.parametrize("job", ["bottom_up", "insertion", "query"])
def test_ctrl_c(job, rng, assert_interruptible):
    X = rng.random((200_000 if job == "query" else 50_000, 48), np.float32)
    tree = BallTree(X if job == "query" else X[:10])
    assert_interruptible(
        lambda: tree.query(X, 5) if job == "query" else BallTree(X, construction=job), seconds=2
    )
    assert tree.query(X[:1], 1)[1] == 0
    assert tree.insert(X[:1]) == len(tree) - 1
