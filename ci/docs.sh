#!/usr/bin/env bash
# The manual, with warnings as errors. It is written to site/.
set -euo pipefail
cd "$(dirname "$0")/.."

mkdocs build --strict
