#!/bin/sh
# Builds the wheel into a folder, with a pip of its own. That needs an index, for
# setuptools.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
/usr/bin/python3 -m venv "$scratch"
"$scratch/bin/pip" wheel --quiet --disable-pip-version-check --no-deps --wheel-dir "$1" \
    "$(dirname "$0")/.."
