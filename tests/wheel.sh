#!/usr/bin/env bash
# Builds the sdist and, from it, the wheel. Installs the wheel in a new environment that borrows only the
# dependencies from .venv, and runs it from a folder that holds a user's own search.py and results/.
set -euo pipefail
python=$PWD/.venv/bin/python
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
site() { "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

"$python" -m build --outdir "$work/dist" . >"$work/build.log" 2>&1 || { cat "$work/build.log"; exit 1; }
"$python" -m venv --without-pip "$work/env"
"$python" -m pip --quiet --python "$work/env/bin/python" install --no-deps "$work"/dist/*.whl
site "$python" >"$(site "$work/env/bin/python")/dependencies.pth"

mkdir -p "$work/user/results"
cd "$work/user"
echo 'raise SystemExit("imported the search.py of the user")' >search.py
PATH=$work/env/bin:$PATH
python -c 'import knntune, sys; assert knntune.__file__.startswith(sys.prefix), knntune.__file__'
knntune search demo --out results/demo --trials 1 --set max_steps=1 --set warmup_steps=1 --set data.test_size=8
knntune report results/demo
knntune export results/demo --to best
knntune predict best '<e1>Tarn Foods</e1> was founded by <e2>Ilse Marrow</e2>.' | grep '"neighbours"'
