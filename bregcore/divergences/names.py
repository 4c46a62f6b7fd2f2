"""Looking a divergence up by name. The package's __init__ fills the table."""

from difflib import get_close_matches

from bregcore.divergences.base import Divergence

Metric = str | Divergence

NAMED: dict[str, Divergence] = {}


def register(divergence: Divergence, name: str | None = None) -> Divergence:
    """Enter a divergence under its name, or a new one, and its reverse under "reverse_" + that."""
    if name:
        divergence = divergence._with(name=name)
    NAMED[divergence.name] = divergence
    NAMED["reverse_" + divergence.name] = divergence.reversed()
    return divergence


def get_divergence(name: Metric) -> Divergence:
    """The divergence object behind a name. An object is returned as it is.

    Examples
    --------
    >>> from bregcore import get_divergence
    >>> get_divergence("kl").reversed()
    <divergence reverse_kl>
    """
    if isinstance(name, str) and name in NAMED:
        return NAMED[name]
    if isinstance(name, Divergence):
        return name
    known = [key for key in NAMED if not key.startswith("reverse_")]
    close = get_close_matches(name.lower(), NAMED, 1) if isinstance(name, str) else []
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise ValueError(
        f"unknown metric {name!r}.{hint} Pass a divergence object or one of {', '.join(known)}; "
        'put "reverse_" before a name to swap its arguments.'
    )


def symmetric_divergence(metric: Metric, needed_by: str) -> Divergence:
    """`get_divergence`, for a caller that cannot work with an asymmetric one."""
    divergence = get_divergence(metric)
    if not divergence.symmetric:
        raise ValueError(
            f"{needed_by} needs a symmetric metric, but {divergence.name} is not. Use "
            '"jeffreys", "js", "jensenshannon", or JensenBregman or SymmetrizedBregman of it.'
        )
    return divergence
