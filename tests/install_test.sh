#!/usr/bin/env bash
# Installs the package into a new environment, as a user would, and tests it outside the checkout.
#
#   tests/install_test.sh TENSORFLOW WAY
#
# TENSORFLOW is the requirement to install first, or "none". WAY is folder, wheel, sdist or git.
set -euo pipefail
tensorflow=$1 way=$2
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
python3 -m venv env
. env/bin/activate
pip install --quiet build hypothesis pytest
[ "$tensorflow" = none ] || pip install --quiet "$tensorflow"
pip freeze | grep -E '^tensorflow(.cpu)?==' > before || true

case $way in
  folder) source=$checkout ;;
  git) source=git+file://$checkout ;;
  wheel) pip wheel --quiet --no-deps --wheel-dir dist "$checkout" && source=$(ls dist/*.whl) ;;
  sdist) python -m build --sdist --outdir dist "$checkout" > /dev/null && source=$(ls dist/*.tar.gz) ;;
  *) echo "WAY is \"$way\"; use folder, wheel, sdist or git" >&2 && exit 2 ;;
esac
pip install --quiet "$source"
pip freeze | grep -E '^tensorflow(.cpu)?==' | tee after
[ "$tensorflow" = none ] || diff before after  # The user's TensorFlow stays as it was.

cp -r "$checkout/tests" "$checkout/pyproject.toml" .
pytest --quiet -m "not slow" tests/test_{adaptive_saving,callbacks,deltas,freeze_layers,hash_ops,import,keras,keras_internals,raw_ops,saving,table_layers,table_saving,xla}.py
