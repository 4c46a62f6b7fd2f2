#!/usr/bin/env bash
# The kernel tests again, on each instruction set that this machine has besides its best.
set -euo pipefail
cd "$(dirname "$0")/.."

for name in $(python -P -c 'from bregcore._kernels import AVAILABLE; print(*AVAILABLE[:-1])'); do
  echo "instruction set: $name"
  BREGCORE_ISA=$name pytest -q --ignore tests/test_docs.py --ignore tests/cli --ignore tests/plot \
    --ignore tests/estimators --ignore tests/rows/test_cluster.py
done
