# Source this to enter a fresh virtual environment, in a folder $scratch that is removed on exit.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"${PYTHON:-python3}" -m venv "$scratch/venv"
. "$scratch/venv/bin/activate"
