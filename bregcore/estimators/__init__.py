"""scikit-learn estimators: thin adapters with its names for parameters and attributes."""

try:
    from sklearn.utils.validation import validate_data as _  # noqa: F401  (new in 1.6)
except ImportError as error:
    raise ImportError(
        "bregcore.estimators needs scikit-learn 1.6 or later. Run: pip install 'bregcore[sklearn]'"
    ) from error

from bregcore.estimators.ball import EnclosingBall
from bregcore.estimators.graphs import KNeighborsTransformer, NearestNeighbors
from bregcore.estimators.kmeans import KMeans
from bregcore.estimators.learn import DelaunayRegressor, KNeighborsDensity
from bregcore.estimators.transitive import TransitiveClustering
from bregcore.estimators.voting import KNeighborsClassifier, KNeighborsRegressor

__all__ = [
    "DelaunayRegressor",
    "EnclosingBall",
    "KMeans",
    "KNeighborsClassifier",
    "KNeighborsDensity",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "TransitiveClustering",
]
