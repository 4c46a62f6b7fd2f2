"""Checks of the options that the iterative centres share."""

from numbers import Real
from typing import Any


def as_fraction(value: Any, argument: str) -> float:
    """A number from 0 to 1."""
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise ValueError(f"{argument} must be a number from 0 to 1, but it is {value!r}.")
    return float(value)
