"""What the estimators share: scikit-learn's handling of input, without a second pass over it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from bregcore._checks import is_dask
from bregcore.divergences import Metric, get_divergence


class Adapter(BaseEstimator):
    """An estimator whose values are checked by the function that it wraps.

    Each is a dataclass of its parameters, since scikit-learn wants them stored just as given.
    """

    metric: Metric = "euclidean"
    _takes_sparse = True

    @contextmanager
    def _input(self, X: Any, *, reset: bool = False) -> Iterator[Any]:
        """X, with its shape and column names recorded (`reset`) or checked against the record.

        A refusal of its values from inside the block gains the words that scikit-learn's users, and
        its checks, look for.
        """
        if not reset:
            check_is_fitted(self)
        streamed = is_dask(X) or isinstance(X, np.memmap)
        plain = type(X) is np.ndarray and X.dtype.kind == "f" and X.size > 0
        options = {"accept_sparse": self._takes_sparse and "csr", "ensure_all_finite": False}
        as_it_is = (streamed or plain) and X.ndim == 2
        X = validate_data(self, X, reset=reset, skip_check_array=as_it_is, **options)
        try:
            yield X
        except ValueError as error:
            error.args = (self._fault_in(X) + str(error),)
            raise

    def _fault_in(self, X: Any) -> str:
        if is_dask(X):
            return ""
        values = X.data if issparse(X) else X
        least, greatest = values.min(initial=0), values.max(initial=0)
        if not (np.isfinite(least) and np.isfinite(greatest)):
            return "Input X contains NaN or infinity: "
        if least < 0 and self.__sklearn_tags__().input_tags.positive_only:
            return f"Negative values in data passed to {type(self).__name__}: "
        return ""

    def _targets(self, y: ArrayLike | None, n_rows: int, dtype: Any) -> NDArray[Any]:
        """A copy of y, with one or more columns."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        targets = check_array(y, ensure_2d=False, dtype=dtype, copy=True, input_name="y")
        if len(targets) != n_rows:
            raise ValueError(f"X has {n_rows} rows, but y has {len(targets)}. They must match.")
        return targets

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        try:
            tags.input_tags.positive_only = get_divergence(self.metric).domain.least >= 0
        except ValueError:  # `fit` reports an unknown metric
            tags.input_tags.positive_only = tags.input_tags.pairwise = self.metric == "precomputed"
        tags.input_tags.sparse = self._takes_sparse and not tags.input_tags.pairwise
        return tags
