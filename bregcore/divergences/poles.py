"""Zeros that make a divergence infinite."""

from dataclasses import dataclass

from bregcore.divergences.domain import Array


@dataclass(frozen=True)
class Poles:
    """The divergence is KL(x, c) if `of_center`, and has KL(c, x) in it if `of_row`."""

    of_center: bool  # a centre's zero shuts out the rows that use that column
    of_row: bool  # a row's zero shuts out the centres that do
    mirrored: bool = False  # ones are poles too: it is that of the rows (x, 1 − x)

    def shut_out(self, centers: Array) -> bool:
        """Whether some centre is on a pole in a column where the centres differ."""
        edges = (0, 1) if self.mirrored else (0,)
        return any(((at := centers == edge).any(axis=0) & ~at.all(axis=0)).any() for edge in edges)
