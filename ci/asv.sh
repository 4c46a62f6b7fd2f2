#!/usr/bin/env bash
# One quick pass of the benchmark suite, to show that it runs. Its times mean nothing.
set -euo pipefail
cd "$(dirname "$0")/.."

HOME=$(mktemp -d)  # asv keeps its description of the machine there
trap 'rm -rf "$HOME"' EXIT
asv machine --yes >/dev/null
PYTHONSAFEPATH=1 asv run --python=same --quick --show-stderr --bench Quick
