"""Exact neighbour search."""

from bregcore.neighbors.balls import Balls
from bregcore.neighbors.knn import knn
from bregcore.neighbors.tree import BallTree

__all__ = ["BallTree", "Balls", "knn"]
