"""Being a good guest: threads, forks, signals and the GIL."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

import bregcore as bc

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def run(script, **environment):
    """The output of a script in a new interpreter, which has np, bc and rng."""
    prelude = "import numpy as np, bregcore as bc\nrng = np.random.default_rng(0)\n"
    result = subprocess.run(
        [sys.executable, "-P", "-c", prelude + textwrap.dedent(script)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    return result.stdout + result.stderr


@pytest.mark.parametrize("metric", ["euclidean", "kl", "js"])
def test_same_bits_on_any_number_of_threads(metric, rng):
    X = rng.random((3000, 21))
    results = []
    for threads in 1, 3:
        with threadpool_limits(threads):
            results.append((bc.cdist(X[:700], X, metric), *bc.knn(X, None, 4, metric)))
    for one, three in zip(*results, strict=True):
        assert_array_equal(one, three)


def test_threads_follow_the_environment_and_threadpoolctl():
    output = run(
        """
        from threadpoolctl import threadpool_limits
        bc.show_config()
        with threadpool_limits(1):
            bc.show_config()
        """,
        OMP_NUM_THREADS="3",
        BREGCORE_ISA=bc._kernels.AVAILABLE[0],
    )
    assert f"instruction set: {bc._kernels.AVAILABLE[0]}" in output
    assert [line for line in output.splitlines() if "threads" in line] == [
        "threads: 3",
        "threads: 1",
    ]


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads in /proc")
def test_a_blas_that_loads_late_is_held_to_one_thread_and_then_released():
    script = """
        from threadpoolctl import threadpool_info
        from bregcore._threads import scipy_linalg, single_threaded_blas

        def counts():
            return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

        before = counts()
        with single_threaded_blas(), scipy_linalg():
            print(counts())
        print(counts() == before)
    """
    assert run(script, OPENBLAS_NUM_THREADS="2").split() == ["{1}", "True"]


def test_only_large_calls_start_threads():
    script = """
        import os
        X = rng.random((2000, 8))
        before = len(os.listdir("/proc/self/task"))
        bc.cdist(X[:20], X[:20], "js"), bc.knn(X[:100], X[:3], 2, "kl")
        small = len(os.listdir("/proc/self/task"))
        bc.cdist(X, X, "js")
        print(small - before, len(os.listdir("/proc/self/task")) - before)
        """
    assert run(script, OMP_NUM_THREADS="2") == "0 1\n"


@posix_only
def test_a_forked_child_works():
    script = """
        import os, signal
        X = rng.random((1000, 16))
        expected = bc.cdist(X, X, "js")
        if not os.fork():
            signal.alarm(30)
            os._exit(0 if (bc.cdist(X, X, "js") == expected).all() else 1)
        print(os.wait()[1], (bc.cdist(X, X, "js") == expected).all())
        """
    assert run(script, OMP_NUM_THREADS="2", PYTHONWARNINGS="ignore") == "0 True\n"


@posix_only
@pytest.mark.parametrize("threads", ["1", "2"])
def test_ctrl_c_stops_calls_that_would_take_minutes(threads):
    script = """
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        X, slow = rng.random((20_000, 300)), bc.JensenBregman(bc.Power(3))
        for call in lambda: bc.knn(X, None, 3, slow), lambda: bc.cdist(X[:9000], X[:9000], slow):
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            try:
                call()
            except KeyboardInterrupt:
                print("stopped", bc.paired([[3, 0]], [[0, 4]])[0])
        """
    assert run(script, OMP_NUM_THREADS=threads) == "stopped 5.0\n" * 2


@posix_only
def test_ctrl_c_is_heard_while_only_another_thread_has_work():
    script = """
        import os, signal, threading
        from scipy import sparse
        signal.signal(signal.SIGINT, signal.default_int_handler)
        X = sparse.identity(20_000, format="csr")
        queries = sparse.vstack([X[:16], rng.random((16, 20_000))])  # a quick task, then a slow one
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        start = os.times().elapsed
        try:
            bc.knn(X, queries, 1, bc.JensenBregman(bc.Power(3)))
        except KeyboardInterrupt:
            print(os.times().elapsed - start < 10)  # of about a minute
        """
    assert run(script, OMP_NUM_THREADS="2") == "True\n"


def test_an_error_in_a_users_function_reaches_the_caller(rng):
    calls = []

    def F(X):
        calls.append(len(X))
        if len(calls) > 5:
            raise ZeroDivisionError("mine")
        return (X**2).sum(axis=1)

    X = rng.random((3000, 4))
    with pytest.raises(ZeroDivisionError, match="mine"):
        bc.cdist(X, X, bc.JensenBregman(bc.Bregman(F, lambda X: 2 * X, lambda T: T / 2)))


def test_an_unknown_instruction_set_is_refused():
    assert "BREGCORE_ISA is 'mmx'" in run("", BREGCORE_ISA="mmx")


def test_import_needs_no_optional_package():
    script = """
        import sys
        print(*{"matplotlib", "sklearn", "dask", "pandas"} & set(sys.modules))
        """
    assert run(script) == "\n"


def test_input_is_not_changed(rng):
    X = rng.random((500, 4))
    copy = X.copy()
    bc.knn(X, None, 2, "kl_simplex"), bc.pdist(X, "cosine")
    assert np.array_equal(X, copy)
