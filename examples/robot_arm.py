"""Learn a two-link arm's kinematics from samples, invert them, and plot the result.

    python examples/robot_arm.py [PICTURE]

Each sample is two joint angles and the place of the hand. They lie on a 2-D surface in 4-D,
and filling in the angles for a given hand is inverse kinematics. Most places can be reached with
the elbow bent either way, and the mean of those two poses misses.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import bregcore

LINKS = np.array([1.0, 0.7])
BLUE, ORANGE = "#0072B2", "#D55E00"  # distinct for colour-blind readers


def joints(angles):
    """The places of the shoulder, the elbow and the hand, in shape (n, 3, 2)."""
    headings = angles.cumsum(axis=1)
    links = LINKS[:, None] * np.stack([np.cos(headings), np.sin(headings)], axis=2)
    return np.pad(links.cumsum(axis=1), [(0, 0), (1, 0), (0, 0)])


def draw(ax, title, poses, targets, color):
    ax.scatter(*hands.T, s=2, color="0.85", label="sampled hands")
    lines = ax.plot(*joints(poses).T, "o-", color=color, markersize=4, linewidth=1.5)
    lines[0].set_label("arm")
    ax.scatter(*targets.T, marker="x", s=60, color="black", zorder=3, label="target")
    ax.set(title=title, xlabel="x", aspect="equal")
    ax.legend(loc="lower left", ncols=3, fontsize="small", columnspacing=0.8, handletextpad=0.3)


def median_miss(poses, targets):
    return np.median(np.linalg.norm(joints(poses)[:, 2] - targets, axis=1))


def inverse(targets):
    unknown = np.full_like(targets, np.nan)
    return arm.complete(np.hstack([unknown, targets]))[:, :2]


angles = np.random.default_rng(0).uniform([-0.6, -2.6], [3.7, 2.6], (5000, 2))
hands = joints(angles)[:, 2]
arm = bregcore.Surface(np.hstack([angles, hands]))

turns = np.linspace(0.3, 2.8, 3)
arc = np.column_stack([np.cos(turns), np.sin(turns)])
near, far = 1.25 * arc, 2.2 * arc
learned = inverse(near)
averaged = angles[bregcore.knn(hands, near, 10)[1]].mean(axis=1)
print(f"{arm} misses by {median_miss(learned, near):.4f}")
print(f"The mean pose of 10 neighbours misses by {median_miss(averaged, near):.4f}")

figure, axes = plt.subplots(1, 3, figsize=(13, 4.9), sharex=True, sharey=True, layout="constrained")
draw(axes[0], "Surface.complete picks one elbow", learned, near, BLUE)
draw(axes[1], "Averaging neighbours mixes both, and misses", averaged, near, ORANGE)
draw(axes[2], "Out of reach: the least-squares inverse", inverse(far), far, BLUE)
axes[0].set_ylabel("y")
picture = sys.argv[1] if len(sys.argv) > 1 else "robot_arm.png"
figure.savefig(picture, dpi=90, bbox_inches="tight")
print(f"Wrote {picture}")
