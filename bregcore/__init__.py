"""Exact geometry for data that is not Euclidean: probability vectors, counts, spectra."""

from bregcore import datasets
from bregcore._config import __version__, show_config
from bregcore.centers import (
    Ball,
    Trace,
    centroid,
    channel_capacity,
    enclosing_ball,
    geometric_median,
)
from bregcore.cluster import Clustering, kmeans, kmeans_plusplus, silhouette_score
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
from bregcore.neighbors import Balls, BallTree, knn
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
    "BallTree",
    "Balls",
    "Bregman",
    "Clustering",
    "Divergence",
    "JensenBregman",
    "KullbackLeibler",
    "Power",
    "SquaredMahalanobis",
    "SymmetrizedBregman",
    "Trace",
    "__version__",
    "cdist",
    "centroid",
    "channel_capacity",
    "datasets",
    "enclosing_ball",
    "geometric_median",
    "get_divergence",
    "kmeans",
    "kmeans_plusplus",
    "knn",
    "linkage",
    "minimum_spanning_tree",
    "octd",
    "paired",
    "pdist",
    "show_config",
    "silhouette_score",
    "transitive_distance",
    "ultrametric_embedding",
]
