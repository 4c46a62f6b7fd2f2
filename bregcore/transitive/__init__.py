"""Spanning trees, transitive distance, and clustering by it."""

from bregcore.transitive.distance import transitive_distance, ultrametric_embedding
from bregcore.transitive.graphs import octd
from bregcore.transitive.spanning import linkage, minimum_spanning_tree

__all__ = [
    "linkage",
    "minimum_spanning_tree",
    "octd",
    "transitive_distance",
    "ultrametric_embedding",
]
