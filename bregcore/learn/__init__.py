"""Geometric learning: mappings, densities, surfaces and structure, from samples."""

from bregcore.learn.chow_liu import ChowLiuTree
from bregcore.learn.density import Density, knn_density
from bregcore.learn.independence import independent_groups
from bregcore.learn.information import mutual_information
from bregcore.learn.interpolation import DelaunayInterpolator
from bregcore.learn.simplices import Simplices
from bregcore.learn.surface import ConstraintNetwork, Surface

__all__ = [
    "ChowLiuTree",
    "ConstraintNetwork",
    "DelaunayInterpolator",
    "Density",
    "Simplices",
    "Surface",
    "independent_groups",
    "knn_density",
    "mutual_information",
]
