#!/bin/bash
# `ray up` runs this on every node: it installs the copy of the checkout that lies beside it.
set -eu
cd "$(dirname "$0")"

environment=~/knntune-env
"$environment/bin/python" -m pip --version >/dev/null 2>&1 ||
  "${PYTHON:-python$(cat .python-version)}" -m venv "$environment"
rm -rf build # or setuptools would pack the files of an earlier copy too
"$environment/bin/python" -m pip install --quiet --constraint constraints.txt .

# The launcher reads ~/.bashrc before each command that it runs.
line='export PATH="$HOME/knntune-env/bin:$PATH"'
grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >>~/.bashrc
