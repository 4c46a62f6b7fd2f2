"""Exact geometry for data that is not Euclidean."""
