"""Memory: no leaks, a MemoryError when it runs out, and outputs past 2³¹ elements."""

import os
import subprocess
import sys
from textwrap import dedent

import numpy as np
import pytest

import bregcore as bc

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or "ASAN_OPTIONS" in os.environ, reason="reads the plain heap in /proc"
)

PRELUDE = """
import re, resource, numpy as np, bregcore as bc
from scipy import sparse

def heap():
    return int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024

def jobs(X):
    tree, S = bc.BallTree(X[:5000], "kl"), sparse.csr_array(X * (X > 0.5))
    return [
        lambda: bc.cdist(X, X[:40], "js"),
        lambda: bc.cdist(X, X[:40], bc.SymmetrizedBregman("kl")),
        lambda: bc.knn(X, X[:99], 9, "kl_simplex"),
        lambda: bc.knn(S, S[:99], 9, "js"),
        lambda: bc.BallTree(X, construction="cheap_insertion").query(X[:9], 2),
        lambda: tree.radius_neighbors(X[:20_000], 0.02),
        lambda: tree.remove(tree.insert(X)),
        lambda: bc.enclosing_ball(X, "kl").radius,
        lambda: bc.kmeans(X, 3, "kl", max_iter=2, random_state=0).labels,
        lambda: bc.minimum_spanning_tree(X),
        lambda: bc.octd(X[:1500], n_graphs=3, random_state=0),
        lambda: bc.DelaunayInterpolator(X, X[:, 0])(X[:9]),
    ]
"""


def run(script):
    result = subprocess.run(
        [sys.executable, "-P", "-c", PRELUDE + dedent(script)], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    return int(result.stdout)


def test_ten_thousand_calls_do_not_grow_the_process():
    script = """
        calls = jobs(np.random.default_rng(0).random((40, 3)))
        for call in calls * 40:
            call()
        before = heap()
        for call in calls * (10_000 // len(calls)):
            call()
        print(heap() - before)
        """
    assert run(script) < 1 << 20


def test_running_out_raises_and_later_calls_work():
    script = """
        import gc
        calls, failures = jobs(np.random.default_rng(0).random((60_000, 3))), 0
        for call in calls:
            call()  # so that threads and BLAS have their buffers
            for spare in 1 << 19, 1 << 21, 1 << 23:
                gc.collect()
                resource.setrlimit(resource.RLIMIT_DATA, (heap() + spare, -1))
                try:
                    call()
                except MemoryError:
                    failures += 1
                resource.setrlimit(resource.RLIMIT_DATA, (-1, -1))
            call()
        print(failures)
        """
    # With a fixed threshold, the allocator returns large blocks at once, and has to ask again.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")
        assert run(script) >= 12


@pytest.mark.skipif("BREGCORE_HUGE" not in os.environ, reason="takes 9 GB: set BREGCORE_HUGE")
@pytest.mark.parametrize("d", [1, 24])
def test_outputs_past_two_billion_elements(d, rng):
    X = rng.random((65_600, d), np.float32)
    ending = bc.pdist(X)[-3:].copy()
    np.testing.assert_allclose(ending, bc.pdist(X[-3:]), rtol=1e-5)
    corner = bc.cdist(X, X[:33_000])[-2:, -2:].copy()
    np.testing.assert_allclose(corner, bc.cdist(X[-2:], X[32_998:33_000]), rtol=1e-5)
