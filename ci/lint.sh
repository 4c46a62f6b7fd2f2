#!/usr/bin/env bash
# Style of the Python and the Cython.
set -euo pipefail
cd "$(dirname "$0")/.."

ruff check .
ruff format --check .
cython-lint bregcore/_kernels/*.pyx bregcore/_kernels/*.pxd
