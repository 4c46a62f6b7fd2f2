"""Exact neighbour search."""

from bregcore.neighbors.knn import knn

__all__ = ["knn"]
