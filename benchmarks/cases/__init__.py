"""Every module here lists its cases in CASES."""

from importlib import import_module
from pkgutil import iter_modules

ALL_CASES = {
    case.name: case
    for module in iter_modules(__path__)
    for case in import_module(f"{__name__}.{module.name}").CASES
}
