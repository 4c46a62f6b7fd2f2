"""Exact geometry for data that is not Euclidean: probability vectors, counts, spectra."""

from bregcore._config import __version__, show_config
from bregcore.divergences import (
    Bregman,
    Divergence,
    JensenBregman,
    KullbackLeibler,
    Power,
    SquaredMahalanobis,
    SymmetrizedBregman,
    get_divergence,
)
from bregcore.neighbors import knn
from bregcore.pairwise import cdist, paired, pdist

__all__ = [
    "Bregman",
    "Divergence",
    "JensenBregman",
    "KullbackLeibler",
    "Power",
    "SquaredMahalanobis",
    "SymmetrizedBregman",
    "__version__",
    "cdist",
    "get_divergence",
    "knn",
    "paired",
    "pdist",
    "show_config",
]
