"""Spanning trees, transitive distance, and clustering by it."""

from bregcore.transitive.clustering import TransitiveClustering, transitive_clustering
from bregcore.transitive.distance import octd, transitive_distance, ultrametric_embedding
from bregcore.transitive.spanning import linkage, minimum_spanning_tree

__all__ = [
    "TransitiveClustering",
    "linkage",
    "minimum_spanning_tree",
    "octd",
    "transitive_clustering",
    "transitive_distance",
    "ultrametric_embedding",
]
