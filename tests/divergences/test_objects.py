"""Divergences as values: equality, hashing, and the checks of their parameters."""

import pickle

import numpy as np
import pytest
from catalog import MAKERS

import bregcore as bc


def test_a_divergence_equals_its_copies_and_no_other():
    divergences = [make(3) for make in MAKERS.values()] + [bc.get_divergence("logdet")]
    for divergence in divergences:
        for copy in pickle.loads(pickle.dumps(divergence)), divergence.reversed().reversed():
            assert [other for other in divergences if other == copy] == [divergence]
            assert hash(copy) == hash(divergence)


def test_equality_goes_by_parameters():
    assert bc.JensenBregman(bc.KullbackLeibler()) == bc.get_divergence("js") != "js"
    assert len({bc.Power(3), bc.Power(3.0), bc.Power(4)}) == 2
    assert bc.SquaredMahalanobis(np.eye(2)) != bc.SquaredMahalanobis(2 * np.eye(2))
    assert bc.SymmetrizedBregman("kl", A=[1, 2]) != bc.SymmetrizedBregman("kl", A=[1, 3])


@pytest.mark.parametrize("bad", ["a", None, 2j, np.nan, -1, [[1], [2, 3]]])
def test_bad_parameters_are_named(bad):
    for make, argument in [
        (bc.KullbackLeibler, "smoothing"),
        (bc.Power, "p"),
        (bc.SquaredMahalanobis, "VI"),
        (lambda B: bc.SymmetrizedBregman("kl", B=B), "B"),
    ]:
        with pytest.raises(ValueError, match=f"^{argument} must"):
            make(bad)


def test_the_stein_kernel_has_a_default_anchor(rng):
    samples, stein = rng.normal(size=(5, 9, 3)), bc.JensenBregman("logdet")
    X = samples.transpose(0, 2, 1) @ samples
    K = stein.kernel(X)
    assert np.allclose(np.diag(K)[:, None] + np.diag(K) - 2 * K, bc.cdist(X, X, stein))
