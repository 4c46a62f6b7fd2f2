"""Points that stand for a set of rows: centroids, the median, and enclosing balls.

An exact ball is found from the outside in. `ball` checks the options, and `problem` the rows.
`exact` takes turns between a pass over all rows (`furthest`) and the dual on a few of them
(`dual`). `ascent` maximises that by Newton's method, whose steps are programmes for `quadratic`.
The kernel `newton` takes the ordinary steps first, and so finds most small balls by itself.
"""

from bregcore.centers.ball import channel_capacity, enclosing_ball
from bregcore.centers.centroid import centroid
from bregcore.centers.median import geometric_median
from bregcore.centers.result import Ball, Trace

__all__ = ["Ball", "Trace", "centroid", "channel_capacity", "enclosing_ball", "geometric_median"]
