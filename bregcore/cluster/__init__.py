"""k-means, its seeding, and a score for its result."""

from bregcore.cluster.kmeans import Clustering, kmeans
from bregcore.cluster.seeding import kmeans_plusplus
from bregcore.cluster.silhouette import silhouette_score

__all__ = ["Clustering", "kmeans", "kmeans_plusplus", "silhouette_score"]
