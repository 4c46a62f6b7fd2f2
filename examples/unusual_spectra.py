"""Flag unusual power spectra with an Itakura-Saito ball.

The divergence compares ratios, so a faint hum in a quiet band counts as much as a loud one would in
a loud band. It needs powers: take the exponential of log spectra first. Fit one ball to each kind
of sound, since a ball around several kinds also holds much that is none of them.
"""

import numpy as np

import bregcore

rng = np.random.default_rng(0)
envelope = np.geomspace(1, 1e-4, 128)
fitted, usual, humming = envelope * rng.exponential(size=(3, 1000, 128))  # periodograms
humming[:, 100] += 50 * envelope[100]

for metric in "itakura_saito", "euclidean":
    ball = bregcore.enclosing_ball(fitted, metric, nu=0.05)
    caught, false_alarms = (np.mean(~ball.contains(rows)) for rows in (humming, usual))
    print(f"{metric} flags {caught:.0%} of spectra with a hum, and {false_alarms:.0%} of the rest")
