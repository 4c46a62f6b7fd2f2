"""The smallest enclosing ball as a novelty detector."""

from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin

from bregcore._checks import RandomState
from bregcore.centers import enclosing_ball
from bregcore.divergences import Array, Metric
from bregcore.estimators.base import Adapter
from bregcore.neighbors.lists import Indices


@dataclass(eq=False, repr=False)
class EnclosingBall(OutlierMixin, Adapter):
    """Flags the rows that lie outside the `enclosing_ball` of the fitted ones.

    Parameters
    ----------
    metric : str or Divergence
    nu : float
        The greatest share of the fitted rows that may be left outside. 0 encloses them all.
    method, tol, max_iter, random_state
        As in `enclosing_ball`. "bbc" needs ``nu=0``.

    Attributes
    ----------
    ball_ : Ball
    center_ : array of shape (d,)
    radius_ : float
    offset_ : float
        −`radius_`, the score on the boundary.
    support_ : array of indices
        The rows that determine the ball.
    n_iter_ : int
        The passes over the rows.

    Examples
    --------
    >>> from bregcore.estimators import EnclosingBall
    >>> EnclosingBall("itakura_saito").fit([[1, 9], [2, 7], [1, 6]]).predict([[1.5, 7], [9, 1]])
    array([ 1, -1])
    """

    metric: Metric = "euclidean"
    _: KW_ONLY
    nu: float = 0.05
    method: str = "exact"
    tol: float | None = None
    max_iter: int | None = None
    random_state: RandomState = None

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Find the ball."""
        with self._input(X, reset=True) as rows:
            self.ball_ = ball = enclosing_ball(rows, **self.get_params(deep=False))
        self.center_, self.radius_, self.offset_ = ball.center, ball.radius, -ball.radius
        self.support_, self.n_iter_ = ball.coreset, ball.n_iter + 1
        return self

    def score_samples(self, X: ArrayLike) -> Array:
        """−D(x, center) for each row: the lower, the more unusual."""
        with self._input(X) as rows:
            return -self.ball_.distances(rows)

    def decision_function(self, X: ArrayLike) -> Array:
        """The radius less each row's divergence: negative outside the ball."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> Indices:
        """1 for a row in the ball or on it, and −1 for one outside."""
        return np.where(self.decision_function(X) >= 0, 1, -1)
