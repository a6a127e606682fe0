#!/usr/bin/env bash
# Installs the package into a new environment, as a user would, and tests it outside the checkout.
#
#   tests/install_test.sh TENSORFLOW WAY [REQUIREMENT...]
#
# TENSORFLOW is the requirement to install first, or "none". WAY is folder, wheel, sdist or git.
# Any further requirements choose the versions of other packages, such as "keras==3.12.*".
set -euo pipefail
tensorflow=$1 way=$2 others=("${@:3}")
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONDONTWRITEBYTECODE  # pip compiles nothing here, so Python must keep what it compiles.
python3 -m venv env
. env/bin/activate
[ "$tensorflow" = none ] || others+=("$tensorflow")
pip install --quiet --no-compile build hypothesis pytest pytest-xdist "${others[@]}" \
  ai-edge-litert onnxruntime pyfarmhash tf2onnx
pip freeze | grep -E '^tensorflow(.cpu)?==' > before || true

case $way in
  folder) source=file://$checkout ;;
  git) source=git+file://$checkout ;;
  wheel) pip wheel --quiet --no-deps --wheel-dir dist "$checkout" && source=file://$(ls "$PWD"/dist/*.whl) ;;
  sdist) python -m build --sdist --outdir dist "$checkout" > /dev/null && source=file://$(ls "$PWD"/dist/*.tar.gz) ;;
  *) echo "WAY is \"$way\"; use folder, wheel, sdist or git" >&2 && exit 2 ;;
esac
pip install --quiet --no-compile "tensorflow-bhe[demo] @ $source"
pip freeze | grep -E '^tensorflow(.cpu)?==' > after
[ "$tensorflow" = none ] || diff before after  # The user's TensorFlow stays as it was.
pip install --quiet --no-compile --no-deps tensorflow-recommenders \
  "$(sed -E 's/.*==([0-9]+.[0-9]+).*/tf_keras==\1.*/' after)"
pip freeze | grep -E '^(tensorflow(.cpu)?|keras|duckdb)=='

# All that the tests read, but not the package's sources.
cp -r "$checkout"/{CHANGELOG.md,LICENSE,README.md,benchmarks,build_support,cc,docs,examples,pyproject.toml,tests} .
OPENBLAS_NUM_THREADS=1 pytest --quiet --numprocesses auto --maxprocesses 8 --dist worksteal -m "not slow"
