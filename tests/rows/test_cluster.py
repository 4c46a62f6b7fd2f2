"""A real Dask cluster of two worker processes, on loopback."""

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import bregcore as bc
from bregcore._rows.dask import DaskRows

X = bc.datasets.topic_rows(6000, 8)
CHUNKED = da.from_array(X, chunks=(1000, 8))


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "env": {"OMP_NUM_THREADS": "4"},
        "local_directory": tmp_path_factory.mktemp("dask"),
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


def test_answers_match_those_in_memory(client):
    assert_array_equal(bc.knn(CHUNKED, X[:30], 5, "kl"), bc.knn(X, X[:30], 5, "kl"))
    assert_allclose(bc.cdist(CHUNKED, X[:9], "js").compute(), bc.cdist(X, X[:9], "js"), rtol=1e-10)
    ours = bc.kmeans(CHUNKED, 5, "kl", max_iter=3, random_state=0)
    assert_array_equal(ours.labels, bc.cdist(X, ours.centers, "kl").argmin(axis=1))


def test_a_ball_takes_two_trips(client, monkeypatch):
    one_trip, trips = DaskRows._on_blocks, []
    monkeypatch.setattr(DaskRows, "_on_blocks", lambda *args: trips.append(1) or one_trip(*args))
    radius = bc.enclosing_ball(X, "kl").radius
    assert bc.enclosing_ball(CHUNKED, "kl").radius == pytest.approx(radius, rel=2e-9)
    assert len(trips) == 2
    radii = np.linspace(0, 0.1, len(X))
    radius = bc.enclosing_ball(X, radii=radii).radius
    assert bc.enclosing_ball(CHUNKED, radii=radii).radius == pytest.approx(radius, rel=2e-9)


def test_a_task_takes_one_thread(client):
    def threads(block):
        from bregcore._kernels.parallel import max_threads

        return max_threads()

    assert set(DaskRows(CHUNKED, bc.get_divergence("kl"), "X").map(threads)) == {1}


def test_losing_a_worker_mid_job(client, monkeypatch):
    one_pass, passes = DaskRows.map, []

    def stop_a_worker_before_the_fourth(rows, *args):
        passes.append(args[0])
        if len(passes) == 4:
            holders = [address for address, keys in client.has_what().items() if keys]
            client.restart_workers(holders[:1])
        return one_pass(rows, *args)

    monkeypatch.setattr(DaskRows, "map", stop_a_worker_before_the_fourth)
    ours, whole = (bc.kmeans(rows, 7, "kl", init=X[:7], max_iter=8) for rows in (CHUNKED, X))
    assert len(passes) > 6
    assert np.array_equal(ours.labels, whole.labels)
    assert_allclose(ours.centers, whole.centers, rtol=1e-9)
