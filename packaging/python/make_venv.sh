#!/bin/sh
# Make a virtual environment with Python 3.11 or later. If PYTHON (python3) is older, as on
# Ubuntu 22.04, conda-forge's is fetched into the environment's folder, and goes when that does.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
python=${PYTHON:-python3}

fail() {
    printf 'make_venv.sh: %s\n' "$1" >&2
    exit 1
}

fetch_python() {
    echo "$("$python" -V) is too old. Fetching a newer one into $venv/cpython (about 65 MB)."
    # Not in /tmp, which a board often keeps in memory.
    mkdir -p "$venv"
    work=$(mktemp -d "$venv/fetching.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    trap 'exit 1' HUP INT TERM
    "$python" -m venv "$work"
    "$work/bin/python" -m pip install --quiet --disable-pip-version-check --require-hashes \
        --only-binary :all: -r "$here/requirements.txt" ||
        fail "pip could not install py-rattler, which fetches Python. Is the network up?"
    "$work/bin/python" "$here/fetch.py" install "$venv/cpython" "$work/packages" ||
        fail "could not fetch Python. CONDA_FORGE=URL names a mirror of that channel."
    # A service runs as a user of its own, and rattler keeps some files to their owner.
    chmod -R a+rX,go-w "$venv/cpython"
    python=$venv/cpython/bin/python3
}

case $#:${1:-} in
1:[!-]*) venv=$1 ;;
*)
    echo "usage: [PYTHON=python3] $0 FOLDER" >&2
    exit 2
    ;;
esac

command -v "$python" >/dev/null || fail "there is no $python. First run: apt install python3-venv"
"$python" -c 'import ensurepip' 2>/dev/null || fail "first run: apt install python3-venv"
"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || fetch_python
# venv would keep the links to whichever Python made the folder before.
rm -f "$venv/bin/python" "$venv/bin/python3" "$venv"/bin/python3.*
"$python" -m venv "$venv"
