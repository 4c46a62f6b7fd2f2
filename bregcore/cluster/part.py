"""One block of the rows in a clustering, with what is worth keeping from one pass to the next."""

from collections.abc import Callable
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from bregcore._kernels.assign import Assignment
from bregcore._kernels.own import measure_own
from bregcore._kernels.seed import Potential
from bregcore._kernels.strips import Strips
from bregcore._kernels.unreached import place_unreached
from bregcore._rows.sparse import SparseRows
from bregcore.centers.summary import Labels, Summarizer
from bregcore.cluster.assignment import DirectAssignment, lift_is_sharp
from bregcore.divergences import Array, Divergence
from bregcore.divergences.means import Summary

# Fitting a frame takes about this long, beyond lifting as many rows as it samples.
_FRAME_NANOSECONDS, _FRAME_ROWS = 30_000, 32


class Part:
    """Prepared rows from `start` on, and their weights, which can expect so many `passes`.

    A block that stays in memory keeps its part. Any other gets a new one each time, and gives the
    same bits. Centres are prepared rows too, except for those of `summary`, and must not be
    changed afterwards.
    """

    def __init__(
        self, rows: Any, start: int, divergence: Divergence, weights: Array | None, passes: int
    ) -> None:
        self.rows, self.start, self.weights = rows, start, weights
        self.divergence, self.passes = divergence, passes
        self._strips: Strips | None = None
        self._summarize: Summarizer | None = None
        self._assign: Callable[[Array], tuple[Labels, bool]] | None = None
        self._centers: Array = np.empty(0)  # the last that were asked for
        self._labels: Labels = np.empty(0, np.int32)
        self._seeded: tuple[bytes, Any] = b"", None  # the last seeds, and their potential

    @cached_property
    def sparse_rows(self) -> SparseRows:
        rows = self.rows
        return rows if type(rows) is SparseRows else SparseRows.from_dense(rows, self.divergence)

    def lift_pays(self, nanoseconds: float) -> bool:
        """Whether to lift the rows, if each would otherwise take this long in all."""
        (n, d), form = self.rows.shape, self.divergence.form
        if not form.liftable or isinstance(self.rows, SparseRows):
            return False
        lifting = _FRAME_NANOSECONDS + (n + _FRAME_ROWS) * (6 + (0.5 + 1.3 * form.cost) * d)
        return self._strips is not None or n * nanoseconds > lifting

    def lifted(self, centers: Array) -> Strips:
        """The rows, in a frame that also suits these centres."""
        if self._strips is None:
            frame = self.divergence.frame(self.rows, centers, reused=self.passes > 1)
            self._strips = Strips(frame.form, frame, self.rows)
        return self._strips

    def nearest(self, centers: Array) -> Labels:
        """Each row's nearest centre. The next call may overwrite the array."""
        if len(centers) == 1:
            return np.zeros(len(self.rows), np.int32)
        # Comparing buffers stops at the first difference.
        if not (centers is self._centers or centers.data == self._centers.data):
            if len(centers) != len(self._centers) or self._assign is None:
                self._assign = self._assignment(centers).update
            labels, any_unreached = self._assign(centers)
            if any_unreached and (poles := self.divergence.poles()):
                place_unreached(poles, self.rows, centers, labels)
            elif any_unreached:  # an overflow, which leaves nothing to rank by
                labels[labels < 0] = 0
            self._centers, self._labels = centers, labels
        return self._labels

    def _assignment(self, centers: Array) -> Any:
        """The quicker way to label the rows by as many centres as these."""
        (k, d), divergence = centers.shape, self.divergence
        tiles = self.passes * (1 + k * (0.1 + 0.5 * divergence.form.cost * d))
        if self.lift_pays(tiles) and lift_is_sharp(self.rows, divergence, centers, self.passes):
            return Assignment(self.lifted(centers))
        return DirectAssignment(self.rows, divergence, self.passes)

    def values(self, centers: Array, labels: Labels | None = None) -> Array:
        """Each row's divergence to the centre of its label, or else to the nearest."""
        labels = self.nearest(centers) if labels is None else labels
        return measure_own(self.divergence.form, self.rows, centers, labels)

    def inertia(self, centers: Array, labels: Labels | None = None) -> float:
        """The weighted sum of those, to which a row of weight 0 adds nothing, even at inf."""
        unreached, finite = Potential(self.values(centers, labels), self.weights).totals()
        return inf if unreached else finite

    def potential(self, seeds: Array) -> Potential:
        """The divergences to the nearest seeds. If seeds were only added, only those are read."""
        (known, potential), key = self._seeded, seeds.tobytes()
        if key != known:
            count = len(known) // seeds[0].nbytes if key.startswith(known) else 0
            closest = self.values(seeds[count:])
            if count:
                np.minimum(closest, potential.closest_array, out=closest)
            self._seeded = key, Potential(closest, self.weights)
        return self._seeded[1]

    def summary(self, centers: Array, labels: Labels, afresh: bool = True) -> Summary:
        """The clusters with these labels, for a step from these points."""
        if self._summarize is None:
            step = self.divergence.center_step()
            self._summarize = Summarizer(
                self.rows, self.divergence, step, self.weights, len(centers)
            )
        return self._summarize(centers, labels, afresh)
