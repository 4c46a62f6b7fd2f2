#!/usr/bin/env bash
# The tests under AddressSanitizer and UBSan, with Cython's bounds checks on.
# BREGCORE_ISA chooses the one build to make, and arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

. ci/venv.sh
pip install --quiet ".[test]" -Csetup-args=-Db_sanitize=address,undefined \
  -Csetup-args=-Db_lundef=false -Csetup-args=-Dbounds_checks=true -Csetup-args=-Doptimization=1 \
  -Csetup-args="-Dinstruction_sets=${BREGCORE_ISA:-baseline}"

# Python itself is not instrumented, and leaks by design at exit.
LD_PRELOAD="$(cc -print-file-name=libasan.so) $(cc -print-file-name=libstdc++.so.6)" \
  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
  UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 PYTHONMALLOC=malloc \
  pytest -q --capture=sys "$@"
