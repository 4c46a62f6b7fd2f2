"""Pictures of balls, trees, regions and clusters. Each function takes ``ax=`` and returns it."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ModuleNotFoundError(
        'plots need Matplotlib. Install it with: pip install "bregcore[plot]"', name="matplotlib"
    )

from bregcore.plot.balls import ball, ball_distances, ball_trace
from bregcore.plot.interpolation import delaunay_simplex
from bregcore.plot.partitions import clusters, distance_matrix, voronoi
from bregcore.plot.trees import tree_balls, tree_structure

__all__ = [
    "ball",
    "ball_distances",
    "ball_trace",
    "clusters",
    "delaunay_simplex",
    "distance_matrix",
    "tree_balls",
    "tree_structure",
    "voronoi",
]
