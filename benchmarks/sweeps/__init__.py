"""Every module here lists its sweeps in SWEEPS."""

from importlib import import_module
from pkgutil import iter_modules

ALL_SWEEPS = {
    sweep.name: sweep
    for module in iter_modules(__path__)
    for sweep in import_module(f"{__name__}.{module.name}").SWEEPS
}
