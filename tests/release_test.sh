#!/usr/bin/env bash
# What a release has to pass besides .ci/run. `make test-release` runs all parts, and with
# ARGS="arm oldest" only those. It needs a Debian machine with Python, g++, make and micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
parts=(slow threads fuzz arm cuda oldest servers orbax bazel)

tools=$(mktemp -d)
trap 'rm -rf "$tools"' EXIT
install() {
  [ -d "$tools/$1" ] || micromamba create --yes --quiet --prefix "$tools/$1" -c conda-forge "${@:2}"
}
install_cuda() {
  install "cuda$1" "cuda-version=$1" cuda-nvcc-tools cuda-nvcc-impl cuda-cudart-static cuda-cudart-dev
}

check_slow() {
  echo "== The slow tests, and all Python tests on a real or simulated GPU"
  make test-slow ARGS=
}

check_threads() {
  echo "== All tests of the core under the address and thread sanitizers"
  make test-sanitized
}

check_fuzz() {
  echo "== Damaged files, under the sanitizers"
  make fuzz
}

check_arm() {
  echo "== The core on Arm"
  if [ "$(uname -m)" = aarch64 ]; then
    make test-core
    return
  fi
  if ! type aarch64-linux-gnu-g++ qemu-aarch64; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq g++-aarch64-linux-gnu qemu-user
  fi
  make test-core CORE_OUT=build/arm CXX=aarch64-linux-gnu-g++ LDFLAGS=-static EMULATOR=qemu-aarch64
}

check_cuda() {
  echo "== The programs that check a GPU, by CUDA 13"
  install_cuda 13
  make -j"$(nproc)" gpu-programs GPU_ARCH=sm_90 NVCC="$tools/cuda13/bin/nvcc"
}

check_oldest() {
  echo "== An sdist for all GPUs of CUDA 13, beside the oldest TensorFlow, Keras and DuckDB"
  BHE_CUDA=1 tests/install_test.sh "tensorflow==2.21.0" sdist "keras==3.12.0" "duckdb==1.2.0"
}

check_servers() {
  echo "== Default exports in TensorFlow 2.16, and the lookups against the list of GPU kernels"
  make dev-tools
  "$PYTHON_BIN_PATH" -m venv "$tools/old"
  "$tools/old/bin/pip" install --quiet --no-compile "tensorflow-cpu==2.16.*"
  BHE_OLD_PYTHON="$tools/old/bin/python" "$PYTHON_BIN_PATH" -m pytest tests/frozen/test_old_server.py
  "$PYTHON_BIN_PATH" -m pip install --quiet --no-compile --no-deps --target "$tools/with_cuda" \
    "tensorflow==$(cat tensorflow_bhe/tensorflow_version.txt)"
  PYTHONPATH="$tools/with_cuda" "$PYTHON_BIN_PATH" -m pytest tests/frozen/test_gpu_registry.py
}

check_orbax() {
  echo "== OrbaxCheckpoint"
  make dev-tools
  "$PYTHON_BIN_PATH" -m pip install --quiet --no-compile --target "$tools/orbax" orbax-checkpoint
  # Last on the path, so that the environment's own NumPy and protobuf are used.
  "$PYTHON_BIN_PATH" -c "import sys, pytest; sys.path.append('$tools/orbax'); import orbax.checkpoint
sys.exit(pytest.main(['tests/layers/test_orbax.py']))"
}

check_bazel() {
  echo "== Bazel's test targets with CUDA 12, and a build without CUDA from another workspace"
  make dev-tools
  install_cuda 12.9
  install bazel "bazel=$(cat .bazelversion)"
  export JAVA_HOME="$tools/bazel/lib/jvm"
  local bazel=("$tools/bazel/bin/bazel" --batch test --config=offline --noshow_progress //...)
  NVCC="$tools/cuda12.9/bin/nvcc" "${bazel[@]}" --config=cuda --config=quick
  (cd tests/downstream && "${bazel[@]}")
}

for part in "$@"; do
  if [[ " ${parts[*]} " != *" $part "* ]]; then
    echo "There is no part \"$part\"; use any of: ${parts[*]}" >&2
    exit 2
  fi
done
for part in "${@:-${parts[@]}}"; do
  start=$SECONDS
  "check_$part"
  echo "== Passed: $part, in $((SECONDS - start)) s"
done
