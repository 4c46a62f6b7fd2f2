#!/usr/bin/env bash
# Type annotations of the package.
set -euo pipefail
cd "$(dirname "$0")/.."

mypy
