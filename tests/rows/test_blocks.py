"""Memory maps and Dask arrays give what the same rows give in memory."""

import os
import subprocess
import sys
from textwrap import dedent

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bregcore as bc


@pytest.fixture
def X(rng):
    return rng.integers(0, 9, (3000, 5)) + np.eye(3000, 5) + [1, 0, 0, 0, 0]


@pytest.mark.parametrize("scheduler", ["threads", "synchronous"])
@pytest.mark.parametrize("metric", ["euclidean", "kl", "jensenshannon"])
def test_dask_knn(X, metric, scheduler):
    chunked = da.from_array(X, chunks=((1000, 0, 3, 1997), 2))
    with dask.config.set(scheduler=scheduler):
        assert_array_equal(bc.knn(chunked, X[:50], 9, metric), bc.knn(X, X[:50], 9, metric))


def test_dask_cdist_is_lazy(X):
    loaded = []

    def load(chunk):
        loaded.append(len(chunk))
        return chunk

    chunked = da.from_array(X, chunks=(700, 5)).map_blocks(load, meta=X[:0])
    lazy = bc.cdist(chunked, X[:40], "kl")
    assert not loaded
    assert lazy.shape == (3000, 40)
    assert_allclose(lazy.compute(), bc.cdist(X, X[:40], "kl"), rtol=1e-10)
    assert_allclose(bc.cdist(X[:9], chunked[:900]), bc.cdist(X[:9], X[:900]), rtol=1e-10)


def test_dask_refusals(X):
    X[2500, 3] = -1
    chunked = da.from_array(X, chunks=(700, 5))
    with pytest.raises(ValueError, match=r"X\[2500, 3\] is -1"):
        bc.knn(chunked, X[:1], 1, "kl")
    with pytest.raises(ValueError, match=r"X.compute\(\)"):
        bc.pdist(chunked)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        bc.knn(chunked[chunked[:, 0] > 2], X[:1], 1)


@pytest.fixture
def mapped(X, tmp_path, monkeypatch):
    """X as a memory map that is streamed in several blocks."""
    monkeypatch.setattr("bregcore._rows.blocks._BLOCK_VALUES", 4000)
    monkeypatch.setattr("bregcore._rows.intake._SMALL_MAP", 0)
    np.save(tmp_path / "rows.npy", X)
    return np.load(tmp_path / "rows.npy", mmap_mode="r")


@pytest.fixture(params=["memory map", "dask"])
def in_blocks(request, X, mapped):
    return mapped if request.param == "memory map" else da.from_array(X, chunks=(700, 2))


@pytest.mark.parametrize("metric", ["euclidean", "kl_simplex", "js"])
def test_blocks_give_the_in_memory_answers(X, in_blocks, metric):
    assert_array_equal(bc.knn(in_blocks, None, 3, metric), bc.knn(X, None, 3, metric))
    assert_allclose(bc.centroid(in_blocks, metric), bc.centroid(X, metric), rtol=1e-9)
    radius = bc.enclosing_ball(X, metric).radius
    assert bc.enclosing_ball(in_blocks, metric).radius == pytest.approx(radius, rel=2e-9)
    start = X[:6] + np.pi / np.arange(1, 6)
    ours, whole = (bc.kmeans(rows, 6, metric, init=start, max_iter=8) for rows in (in_blocks, X))
    assert_array_equal(ours.labels, whole.labels)
    assert_allclose(ours.centers, whole.centers, rtol=1e-9)


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA leaves out mapped files on Linux")
@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer needs its own heap")
def test_a_memory_map_four_times_the_heap(tmp_path, rng):
    X = rng.random((1_000_000, 16))
    np.save(tmp_path / "rows.npy", X)
    script = f"""
        import re, resource, numpy as np, bregcore as bc
        bc._rows.blocks._BLOCK_VALUES = 1 << 18
        X = np.load({str(tmp_path / "rows.npy")!r}, mmap_mode="r")
        def answers(X):
            return (bc.knn(X, X[:40], 2, "kl_simplex")[1].sum(), bc.enclosing_ball(X, "kl").radius,
                    bc.kmeans(X, 4, "kl_simplex", init=X[:4], max_iter=2).inertia)
        answers(np.array(X[:20_000]))  # so that threads and BLAS have their buffers
        used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
        resource.setrlimit(resource.RLIMIT_DATA, (used + X.nbytes // 4, -1))
        print(*answers(X))
        """
    result = subprocess.run([sys.executable, "-P", "-c", dedent(script)], capture_output=True)
    assert not result.stderr, result.stderr.decode()
    expected = [
        bc.knn(X, X[:40], 2, "kl_simplex")[1].sum(),
        bc.enclosing_ball(X, "kl").radius,
        bc.kmeans(X, 4, "kl_simplex", init=X[:4], max_iter=2).inertia,
    ]
    assert_allclose(np.array(result.stdout.split(), float), expected, rtol=2e-9)
