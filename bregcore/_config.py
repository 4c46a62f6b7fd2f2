"""Reporting how this installation runs."""

import numpy as np
import scipy

from bregcore import _kernels
from bregcore._kernels.parallel import max_threads

__version__ = "0.3.0"


def show_config() -> None:
    """Print the version, the instruction set in use and the number of threads.

    Set the environment variable ``BREGCORE_ISA`` before import to choose another instruction set.
    Threads follow ``OMP_NUM_THREADS``, threadpoolctl and the container's CPU quota.
    """
    print(f"bregcore {__version__} (NumPy {np.__version__}, SciPy {scipy.__version__})")
    print(f"instruction set: {_kernels.INSTRUCTION_SET} (of {', '.join(_kernels.AVAILABLE)})")
    print(f"threads: {max_threads()}")
