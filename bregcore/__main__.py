"""``python -m bregcore`` is the ``bregcore`` command."""

import sys

from bregcore.cli import main

if __name__ == "__main__":
    sys.exit(main())
