"""Each command's picture. Matplotlib is optional and slow to import, and so is this module."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bregcore import plot
from bregcore._files import atomic_write
from bregcore.centers import Ball
from bregcore.cli.table import Table
from bregcore.divergences import Array, Divergence
from bregcore.plot import style
from bregcore.plot.views import as_points, view_for
from bregcore.transitive import minimum_spanning_tree

# isort: split
from matplotlib.figure import Figure  # after `plot`, which says how to install it

_MOST_TREE_ROWS = 5000  # past this, a spanning tree is a grey smear
_DOTS_PER_INCH = 110  # sharp at the width of a page of documentation


class Picture(Figure):
    """A figure that a command draws on once, and the file that it goes to."""

    def __init__(self, path: str) -> None:
        self.path, self.kind = path, Path(path).suffix[1:].lower()
        if self.kind not in ("png", "svg", "pdf"):
            raise ValueError(f"--plot needs a name that ends in .png, .svg or .pdf, not {path!r}.")
        super().__init__(layout="constrained")

    def save(self) -> None:
        with atomic_write(self.path) as file:
            self.savefig(file, format=self.kind, dpi=_DOTS_PER_INCH, bbox_inches="tight")

    def ball(self, found: Ball, table: Table, asked: Table | None = None) -> None:
        """The ball itself if it can be drawn, beside the histogram of the rows' divergences."""
        drawn = False
        if len(table.columns) <= 3:
            X = table.values if isinstance(table.values, np.ndarray) else table.values.toarray()
            if drawn := view_for(as_points(X, "X", found.divergence)) is not None:
                self.set_size_inches(10, 4.8)
                plot.ball(found, X, columns=table.titles, ax=self.add_subplot(1, 2, 1))
        ax = self.add_subplot(1, 1 + drawn, 1 + drawn)
        plot.ball_distances(found, (asked or table).values, ax=ax)

    def neighbors(self, distances: Array, divergence: Divergence) -> None:
        title = f"{divergence.name} to neighbour {distances.shape[1]}"
        style.histogram(self.add_subplot(), distances[:, -1], title)

    def clusters(
        self, table: Table, labels: NDArray[Any], divergence: Divergence, with_tree: bool
    ) -> None:
        edges = None
        if with_tree and len(table.columns) == 2 and len(table) <= _MOST_TREE_ROWS:
            edges = minimum_spanning_tree(table.values, divergence)[1]
        X = table.values
        if divergence.norm:  # the metric ignores the rows' sizes, so the picture should too
            sizes = (abs(X.astype(float)) ** divergence.norm).sum(axis=1) ** (1 / divergence.norm)
            X = X * (1 / np.where(sizes > 0, sizes, 1))[:, None]
        self.set_size_inches(6.4, 5.6)
        plot.clusters(X, labels, edges, columns=table.titles, ax=self.add_subplot())

    def distances(self, matrix: Array, names: NDArray[Any] | None, divergence: Divergence) -> None:
        plot.distance_matrix(matrix, names=names, title=divergence.name, ax=self.add_subplot())

    def demo(self, X: Array, balls: dict[str, Ball], walks: dict[str, Ball]) -> None:
        self.set_size_inches(10, 7.2)
        axes = self.subplots(2, len(balls))
        for (top, bottom), label in zip(axes.T, balls, strict=True):
            plot.ball(balls[label], X, label="smallest ball", ax=top)
            top.set_title(f"{label}: radius {balls[label].radius:.4f}")
            plot.ball_trace(walks[label], X, ax=bottom)
            bottom.set_title(
                f"{walks[label].n_iter} steps of BBC: radius {walks[label].radius:.4f}"
            )
        # One square for all panels, so that the same rows appear in the same place.
        corners = np.array([ax.dataLim.get_points() for ax in axes.flat])
        limits = min(0, corners.min()) - 0.02, corners.max() + 0.02
        entries: dict[str, Any] = {}
        for ax in axes.flat:
            ax.set_aspect("equal", adjustable="box")
            ax.set(xlim=limits, ylim=limits)
            ax.get_legend().remove()
            entries |= {
                label: mark for mark, label in zip(*ax.get_legend_handles_labels(), strict=True)
            }
        self.legend(entries.values(), entries, loc="outside lower center", ncols=6, frameon=False)

    def convergence(self, curves: dict[str, Any], title: str) -> None:
        ax, t = self.add_subplot(), curves["iteration"]
        ax.plot(t, curves["bound"], "--", color="black", label="Euclidean bound, r*/t")
        ax.plot(t, curves["worst_error"], color=style.ORANGE, lw=0.9, label="worst run")
        ax.plot(t, curves["mean_error"], color=style.BLUE, lw=2, label="mean")
        ax.set(xlabel="iteration t", ylabel="(D(c, c*) + D(c*, c)) / 2", title=title)
        if curves["bound"].any():
            ax.set_yscale("log")
        style.legend(ax)
