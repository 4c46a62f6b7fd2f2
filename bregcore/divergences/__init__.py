"""What a divergence is, and the ones that have names."""

from bregcore.divergences import logdet, metrics, separable
from bregcore.divergences.base import Divergence
from bregcore.divergences.bregman import Bregman
from bregcore.divergences.domain import Array
from bregcore.divergences.mahalanobis import SquaredMahalanobis
from bregcore.divergences.names import NAMED, Metric, get_divergence, register, symmetric_divergence
from bregcore.divergences.separable import KullbackLeibler, Power
from bregcore.divergences.symmetrized import JensenBregman, SymmetrizedBregman

__all__ = [
    "NAMED",
    "Array",
    "Bregman",
    "Divergence",
    "JensenBregman",
    "KullbackLeibler",
    "Metric",
    "Power",
    "SquaredMahalanobis",
    "SymmetrizedBregman",
    "get_divergence",
    "symmetric_divergence",
]

register(metrics.Root(register(separable.SquaredEuclidean()), "euclidean"))
register(metrics.Cosine())
register(metrics.Chebyshev())
register(KullbackLeibler())
register(KullbackLeibler(normalize=True))
register(separable.ItakuraSaito())
register(separable.Csiszar())
register(separable.Exponential())
register(separable.Logistic())
register(logdet.LogDet())
register(JensenBregman("kl"), "js")
register(metrics.Root(JensenBregman("kl_simplex"), "jensenshannon"))
register(metrics.Root(metrics.SquaredHellinger(), "hellinger"))
register(SymmetrizedBregman("kl", A=0, B=0), "jeffreys")
register(JensenBregman("itakura_saito"), "log_am_gm")
