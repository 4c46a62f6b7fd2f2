"""Points that stand for a set of rows: centroids, the median, and enclosing balls."""

from bregcore.centers.ball import channel_capacity, enclosing_ball
from bregcore.centers.centroid import centroid
from bregcore.centers.median import geometric_median
from bregcore.centers.result import Ball, Trace

__all__ = ["Ball", "Trace", "centroid", "channel_capacity", "enclosing_ball", "geometric_median"]
