"""Cluster samples of species counts by Jensen-Shannon distance, and embed them with t-SNE.

"jensenshannon" scales each row to sum 1, so the depth to which a sample was read does not matter.
Counts that are mostly zeros are several times quicker as a sparse matrix.
"""

import numpy as np
from scipy.sparse import csr_array
from sklearn.manifold import TSNE
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

import bregcore
from bregcore.estimators import KNeighborsTransformer

PERPLEXITY = 10

rng = np.random.default_rng(0)
sites = rng.integers(3, size=150)
communities = rng.dirichlet(np.full(1000, 0.02), 3)
depths = rng.lognormal(7, 1, (150, 1))
counts = csr_array(rng.poisson(depths * rng.gamma(30 * communities[sites]) / 30))

for metric in "jensenshannon", "euclidean":
    labels = bregcore.kmeans(counts, 3, metric, random_state=0).labels
    print(f"Adjusted Rand index under {metric}: {adjusted_rand_score(sites, labels):.2f}")

embedding = make_pipeline(
    KNeighborsTransformer(n_neighbors=3 * PERPLEXITY + 1, metric="jensenshannon"),
    TSNE(perplexity=PERPLEXITY, metric="precomputed", init="random", max_iter=300, random_state=0),
).fit_transform(counts)
nearest = bregcore.knn(embedding, None, 1)[1][:, 0]
print(f"In the embedding, {np.mean(sites[nearest] == sites):.0%} lie next to their own site")
