"""Exact geometry for data that is not Euclidean: probability vectors, counts, spectra."""

from bregcore import datasets
from bregcore._config import __version__, show_config
from bregcore.centers import Ball, Trace, channel_capacity, enclosing_ball, geometric_median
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
from bregcore.transitive import (
    linkage,
    minimum_spanning_tree,
    octd,
    transitive_distance,
    ultrametric_embedding,
)

__all__ = [
    "Ball",
    "Bregman",
    "Divergence",
    "JensenBregman",
    "KullbackLeibler",
    "Power",
    "SquaredMahalanobis",
    "SymmetrizedBregman",
    "Trace",
    "__version__",
    "cdist",
    "channel_capacity",
    "datasets",
    "enclosing_ball",
    "geometric_median",
    "get_divergence",
    "knn",
    "linkage",
    "minimum_spanning_tree",
    "octd",
    "paired",
    "pdist",
    "show_config",
    "transitive_distance",
    "ultrametric_embedding",
]
