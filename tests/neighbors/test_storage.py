"""Saving, loading and pickling."""

import copy
import json
import pickle
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from catalog import COUPLED, MAKERS, brute_force_knn, every_divergence, nasty_rows
from numpy.testing import assert_array_equal

import bregcore as bc
from bregcore.neighbors import BallTree

# Written by the first release, from `grid_tree`. Every later one must open it.
VERSION_1 = Path(__file__).with_name("version_1.balltree")
GRID = np.argwhere(np.ones((4, 4))) + 1.0


def grid_tree():
    tree = BallTree(GRID[:15], bc.Power(3).reversed(), construction="bottom_up", leaf_size=2)
    tree.insert(GRID[15:])
    tree.remove([0])
    return tree


@every_divergence
def test_round_trip(name, tmp_path, rng):
    divergence = MAKERS[name](3)
    X = nasty_rows("plain", divergence, 300, 3, rng).astype(np.float32)
    tree = BallTree(X[:299], divergence, leaf_size=5)
    tree.insert(X[299:])
    tree.remove([7, 299])
    tree.save(tmp_path / "tree")
    metric = divergence if "user" in name else None
    others = [BallTree.load(tmp_path / "tree", mmap, metric=metric) for mmap in (False, True)]
    for other in [*others, pickle.loads(pickle.dumps(tree)), copy.copy(tree)]:
        assert repr(other) == repr(tree)
        assert_array_equal(other.query(X[:20], 4), tree.query(X[:20], 4))
        assert other.query(X[:1], 1)[0].dtype == np.float32
        assert other.insert(X[:1]) == 300
    assert len(tree) == 298


@pytest.mark.parametrize("n", [0, 50])
def test_balls_round_trip(n, tmp_path, rng):
    X, radii = rng.random((n, 2)), rng.random(n)
    BallTree(X, radii=radii).save(tmp_path / "tree")
    tree = BallTree.load(tmp_path / "tree", mmap=True, metric="euclidean")
    assert_array_equal(tree.points, X)
    assert_array_equal(tree.radii, radii)


def test_a_mapped_file_is_shared_and_never_written(tmp_path, rng):
    path, X = tmp_path / "tree.bin", rng.random((1000, 2))
    BallTree(X).save(path)
    before, tree = path.read_bytes(), BallTree.load(path, mmap=True)
    assert not tree.__getstate__().rows.flags.writeable
    tree.remove(5)
    tree.insert([[2, 2]])
    assert path.read_bytes() == before
    assert [*tmp_path.iterdir()] == [path]


def test_version_1_still_opens():
    tree = BallTree.load(VERSION_1)
    distances, places = brute_force_knn(GRID[1:], GRID + 0.3, 4, bc.Power(3).reversed())
    assert_array_equal(tree.query(GRID + 0.3, 4), (distances, places + 1))
    assert (tree.construction, tree.leaf_size, tree.insert(GRID[:1])) == ("bottom_up", 2, 16)


@pytest.mark.parametrize("family", [bc.get_divergence, bc.SymmetrizedBregman, bc.JensenBregman])
def test_a_rougher_logdet_table_is_made_anew(family, tmp_path, rng):
    """The first release's inverses and determinants lost digits on ill-conditioned matrices."""
    factors, metric = rng.normal(size=(80, 3, 3)), family("logdet")
    X = (factors @ factors.swapaxes(1, 2) + 1e-3 * np.eye(3)).reshape(80, 9)
    tree = BallTree(X, metric, leaf_size=4)
    tree.save(tmp_path / "tree")
    assert not BallTree.load(tmp_path / "tree", mmap=True).__getstate__().rows.flags.writeable
    table = tree.__getstate__().rows[:, 9:]
    table *= 1 + 1e-4 * rng.normal(size=table.shape)
    tree.save(tmp_path / "tree")
    loaded = [BallTree.load(tmp_path / "tree", mmap) for mmap in (False, True)]
    for other in [*loaded, pickle.loads(pickle.dumps(tree))]:
        assert_array_equal(other.query(X, 4), brute_force_knn(X, X, 4, metric))


def test_a_generator_must_be_given_again(tmp_path, rng):
    path = tmp_path / "tree"
    BallTree(rng.random((20, 2)), COUPLED).save(path)
    other = bc.Bregman(lambda X: (X**2).sum(1), lambda X: 2 * X, lambda T: T / 2)
    for metric, message in [
        (None, "generator of your own"),
        ("kl", "not saved with the metric kl"),
        (COUPLED.reversed(), "not saved with"),
        (other, "another generator"),
    ]:
        with pytest.raises(ValueError, match=message):
            BallTree.load(path, metric=metric)


@pytest.mark.parametrize("mmap", [False, True])
def test_truncated_or_damaged(mmap, tmp_path):
    """A changed byte is refused, unless it is one that nothing reads, such as a date."""
    whole, path, expected = VERSION_1.read_bytes(), tmp_path / "tree", grid_tree().query(GRID, 3)
    for at in range(mmap, len(whole), 7):
        path.write_bytes(whole[:at])
        with pytest.raises(ValueError, match="damaged"):
            BallTree.load(path, mmap)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            assert_array_equal(BallTree.load(path, mmap).query(GRID, 3), expected)
        except ValueError as error:
            assert "damaged" in str(error)


def rewritten(path, header=(), **changes):
    """The saved file with other contents, and valid checksums."""
    with np.load(VERSION_1) as saved:
        arrays = dict(saved)
    text = json.dumps(json.loads(arrays["header"].tobytes()) | dict(header))
    arrays["header"] = np.frombuffer(text.encode(), np.uint8)
    np.savez(path, **arrays | {name: change(arrays[name]) for name, change in changes.items()})
    return path


def test_numpy_can_read_and_write_it(tmp_path):
    assert len(BallTree.load(rewritten(tmp_path / "tree.npz"), mmap=True)) == 15


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": {"version": 2}}, "format version 2"),
        ({"header": {"format": "other"}}, "another format"),
        ({"header": {"next_id": 3}}, "ids repeat or"),
        ({"header": {"leaf_size": 0}}, "leaf_size"),
        ({"header": {"metric": {"class": "Popen"}}}, "damaged"),
        ({"rows": lambda rows: rows * np.nan}, "is nan"),
        ({"rows": lambda rows: rows[1:]}, "wrong shapes"),
        ({"rows": lambda rows: rows.astype(object)}, "wrong type"),
        ({"ids": lambda ids: ids // 2}, "ids repeat"),
        ({"nodes": lambda nodes: nodes[:-1]}, "not a tree"),
        ({"nodes": lambda nodes: nodes[::-1]}, "not a tree"),
        ({"nodes": lambda nodes: nodes * [1, 1, 2, 1]}, "do not cover"),
    ],
)
def test_sound_container_with_wrong_contents(changes, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        BallTree.load(rewritten(tmp_path / "tree.npz", **changes))


def test_fuzzed_files_cost_little_and_never_mislead(tmp_path, rng):
    """Damage to the bytes, or to the arrays behind valid checksums, is refused or does no harm."""
    whole, path = VERSION_1.read_bytes(), tmp_path / "tree.npz"
    extremes = np.array([-2, -1, 0, 1, 2, 7, 15, 2**31 - 1, 2**32 - 1, 2**62, -(2**63)])

    def spoiled(array):
        array.flat[rng.integers(array.size, size=rng.integers(1, 3))] = rng.choice(extremes)
        return array

    tracemalloc.start()
    try:
        for trial in range(300):
            if trial % 3:
                at, junk = rng.integers(len(whole)), rng.choice(extremes).tobytes()
                path.write_bytes(whole[:at] + junk[:4] + whole[at + rng.choice([0, 4, 4, 64]) :])
            else:
                rewritten(path, **{rng.choice(["nodes", "ids", "rows"]): spoiled})
            start = time.process_time()
            try:
                tree = BallTree.load(path, mmap=trial % 2)
            except ValueError:
                pass
            else:
                distances, places = brute_force_knn(tree.points, GRID, 3, tree.divergence)
                assert_array_equal(tree.query(GRID, 3), (distances, tree.ids[places]))
                del tree  # so that the file is no longer mapped
            assert time.process_time() - start < 5
            assert tracemalloc.get_traced_memory()[1] < 1 << 25
    finally:
        tracemalloc.stop()


def test_foreign_and_missing_files(tmp_path):
    np.savez(tmp_path / "other.npz", X=GRID)
    (tmp_path / "pickle").write_bytes(pickle.dumps(grid_tree()))
    for name in ("other.npz", "pickle"):
        with pytest.raises(ValueError, match="not a saved BallTree"):
            BallTree.load(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        BallTree.load(tmp_path / "missing")
