#!/usr/bin/env bash
# Build the sdist and, from it, a repaired abi3 wheel in wheelhouse/. Then try the wheel with no
# compiler, beside other OpenMP runtimes, and with the oldest dependencies that we declare.
set -euo pipefail
cd "$(dirname "$0")/.."

checkout=$PWD
. ci/venv.sh
pip install --quiet build auditwheel patchelf
python -P -m build --outdir "$scratch/dist" .
rm -rf wheelhouse
auditwheel repair --wheel-dir wheelhouse "$scratch"/dist/*-abi3-*.whl
wheel=$(realpath wheelhouse/*.whl)

cd "$scratch"
python -m venv user
bare() { PATH=$scratch/user/bin "$@"; }
bare pip install --quiet --only-binary :all: "$wheel[plot]"
bare bregcore demo
bare python -c 'import numpy; numpy.save("rows.npy", numpy.random.default_rng(0).random((999, 5)))'
bare bregcore ball rows.npy --metric kl

bare pip install --quiet scikit-learn faiss-cpu
bare python "$checkout/ci/beside_openmp.py" bregcore sklearn faiss
bare python "$checkout/ci/beside_openmp.py" faiss sklearn bregcore

python -m venv oldest
oldest/bin/pip install --quiet "$wheel[test]" --constraint "$checkout/ci/oldest.txt"
oldest/bin/pytest -q "$checkout"
