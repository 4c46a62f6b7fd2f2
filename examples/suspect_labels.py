"""Find suspect labels among a classifier's predicted probabilities, by KL neighbours.

Rows with similar predictions should have the same label. A row whose label almost none of its
neighbours share deserves a second look. For your own data, P must be predictions for rows that the
classifier was not trained on.
"""

import numpy as np
from scipy.special import softmax

import bregcore

rng = np.random.default_rng(0)
truth = rng.integers(10, size=5000)
P = softmax(rng.normal(size=(5000, 10)) + 4 * np.eye(10)[truth], axis=1)
labels = truth.copy()
labels[:50] = (truth[:50] + rng.integers(1, 10, 50)) % 10

_, neighbors = bregcore.knn(P, None, 10, "kl")
agreement = (labels[neighbors] == labels[:, None]).mean(axis=1)
suspects = np.flatnonzero(agreement == 0)
suspects = suspects[P[suspects, labels[suspects]].argsort()]  # the least likely label first

for row in suspects[:5]:
    vote = np.bincount(labels[neighbors[row]]).argmax()
    print(f"Row {row} is labelled {labels[row]}, but its neighbours say {vote}")
found = np.count_nonzero(labels[suspects] != truth[suspects])
print(f"{len(suspects)} suspects hold {found} of the {np.sum(labels != truth)} wrong labels")
