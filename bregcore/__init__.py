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
from bregcore.learn import (
    ChowLiuTree,
    ConstraintNetwork,
    DelaunayInterpolator,
    Density,
    Simplices,
    Surface,
    independent_groups,
    knn_density,
    mutual_information,
)
from bregcore.neighbors import Balls, BallTree, knn
from bregcore.pairwise import cdist, paired, pdist
from bregcore.transitive import (
    TransitiveClustering,
    linkage,
    minimum_spanning_tree,
    octd,
    transitive_clustering,
    transitive_distance,
    ultrametric_embedding,
)

__all__ = [
    "Ball",
    "BallTree",
    "Balls",
    "Bregman",
    "ChowLiuTree",
    "Clustering",
    "ConstraintNetwork",
    "DelaunayInterpolator",
    "Density",
    "Divergence",
    "JensenBregman",
    "KullbackLeibler",
    "Power",
    "Simplices",
    "SquaredMahalanobis",
    "Surface",
    "SymmetrizedBregman",
    "Trace",
    "TransitiveClustering",
    "__version__",
    "cdist",
    "centroid",
    "channel_capacity",
    "datasets",
    "enclosing_ball",
    "geometric_median",
    "get_divergence",
    "independent_groups",
    "kmeans",
    "kmeans_plusplus",
    "knn",
    "knn_density",
    "linkage",
    "minimum_spanning_tree",
    "mutual_information",
    "octd",
    "paired",
    "pdist",
    "show_config",
    "silhouette_score",
    "transitive_clustering",
    "transitive_distance",
    "ultrametric_embedding",
]
