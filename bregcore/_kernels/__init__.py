"""The compiled kernels, in the build that suits this CPU.

Each kernel is compiled once per instruction set, into a folder of that name. The chosen folder
joins this package's path, so ``bregcore._kernels.search`` is whichever build was chosen.
"""

import os
from importlib.util import find_spec

try:
    from bregcore._kernels.cpu import supported_instruction_sets
except ModuleNotFoundError as error:
    raise ImportError(
        "this is bregcore's source folder, which has no compiled kernels. Run 'pip install .', "
        "then start Python from another directory."
    ) from error


def _folder(instruction_set: str) -> str | None:
    """Where this build of the kernels is, or None if it was not made."""
    package = f"{__name__}.{instruction_set}"
    kernel = find_spec(package) and find_spec(f"{package}.parallel")
    return os.path.dirname(kernel.origin) if kernel and kernel.origin else None


_FOLDERS = {name: folder for name in supported_instruction_sets() if (folder := _folder(name))}
AVAILABLE = tuple(_FOLDERS)
INSTRUCTION_SET = os.environ.get("BREGCORE_ISA") or AVAILABLE[-1]
if INSTRUCTION_SET not in AVAILABLE:
    raise ImportError(
        f"BREGCORE_ISA is {INSTRUCTION_SET!r}, but this machine runs only {', '.join(AVAILABLE)}."
    )
__path__.append(_FOLDERS[INSTRUCTION_SET])
