# Each target sets up what it needs, inside $(VENV) and build/.
PYTHON ?= python3
VENV ?= .venv
# There is no tensorflow-cpu for Arm, where tensorflow itself is the CPU build.
TENSORFLOW ?= tensorflow$(if $(filter x86_64,$(shell uname -m)),-cpu)==2.22.*
BIN := $(VENV)/bin
# Python compiles what it imports, which is a small share of what pip would.
PIP := $(BIN)/python -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
export TF_CPP_MIN_LOG_LEVEL ?= 2

CC_FILES := $(shell find cc -name '*.cc' -o -name '*.h')
CC_TEST_FILES := $(shell find tests benchmarks examples -name '*.cc' -o -name '*.h' -o -name '*.c')

.PHONY: demo lint format native build-tools dev-tools core-objects simulated-gpu clean
.PHONY: test test-core test-cuda test-python test-gpu-ops test-slow test-release
.PHONY: test-sanitized test-addresses test-threads fuzz gpu-check gpu-programs
.PHONY: bench-stalls bench-threads
.PHONY: bench bench-peers bench-accuracy bench-warm-start bench-compression bench-servers
.PHONY: bench-retrieval bench-codes

demo: native $(VENV)/demo.stamp
	$(BIN)/python examples/demo.py $(ARGS)

test: test-core test-cuda test-python test-gpu-ops

# Each process takes a gigabyte or two, so a large machine does not get one for each core.
# NumPy's threads would spin while they wait for a core that another process holds.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal

test-python: native $(VENV)/dev.stamp
	$(PYTEST) -m 'not slow' $(ARGS)

# With --gpu the tests reach the GPU's kernels: on a GPU if TensorFlow sees one, else simulated.
test-gpu-ops: simulated-gpu
	$(PYTEST) --gpu -m 'not slow' $(or $(ARGS),tests/ops)
simulated-gpu: native $(VENV)/dev.stamp
	$(BIN)/python -m build_support.libraries simulated_gpu build/libbhe_simulated_gpu.so

test-slow: simulated-gpu
	$(PYTEST) -m slow $(ARGS)
	$(PYTEST) --gpu $(ARGS)

test-release:
	PYTHON_BIN_PATH=$(abspath $(BIN))/python tests/release_test.sh $(ARGS)

dev-tools: $(VENV)/dev.stamp

lint: $(VENV)/dev.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	@$(BIN)/clang-format --dry-run --Werror $(CC_FILES) $(CC_TEST_FILES)
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

format: $(VENV)/dev.stamp
	$(BIN)/ruff format
	$(BIN)/ruff check --fix
	@$(BIN)/clang-format -i $(CC_FILES) $(CC_TEST_FILES)

bench: native $(VENV)/dev.stamp
	$(BIN)/python benchmarks/hashed_lookup.py $(ARGS)
	$(BIN)/python benchmarks/adaptive_layer.py $(ARGS)
	$(BIN)/python benchmarks/features.py
	$(BIN)/python benchmarks/serving.py $(ARGS)
	$(if $(filter --headline,$(ARGS)),,$(BIN)/python benchmarks/deltas.py)
	$(BIN)/python benchmarks/exports.py
	$(BIN)/python benchmarks/legacy_step.py
	$(MAKE) bench-peers ARGS=$(filter --headline,$(ARGS))

bench-peers: native $(VENV)/demo.stamp build/peers/tfra.stamp build/peers/torch.stamp
	$(BIN)/python benchmarks/against_peers.py $(ARGS)

bench-codes: native $(VENV)/dev.stamp build/peers/torch.stamp
	$(PIP) faiss-cpu
	$(BIN)/python benchmarks/learned_lookup.py
	$(BIN)/python benchmarks/top_k.py

build/peers/%.stamp: benchmarks/peers/%.txt
	$(PYTHON) -m venv --clear $(basename $@)
	$(basename $@)/bin/python -m pip install --quiet --requirement $<
	touch $@

bench-stalls: native $(VENV)/dev.stamp
	$(BIN)/python benchmarks/step_cost.py
	$(BIN)/python benchmarks/stalls.py $(ARGS)

bench-threads: build/core/serial_share
	$<

bench-accuracy: native $(VENV)/demo.stamp
	$(BIN)/python benchmarks/accuracy.py $(ARGS)

bench-warm-start: native $(VENV)/demo.stamp
	$(BIN)/python benchmarks/warm_start.py $(ARGS)

bench-compression: native $(VENV)/demo.stamp
	$(PIP) faiss-cpu
	$(BIN)/python benchmarks/compression.py $(ARGS)

bench-retrieval: native $(VENV)/dev.stamp
	$(PIP) faiss-cpu
	$(BIN)/python benchmarks/retrieval_results.py $(ARGS)

bench-servers: native $(VENV)/demo.stamp
	PYTHONPATH=examples $(BIN)/python benchmarks/servers.py $(ARGS)

clean:
	rm -rf build dist *.egg-info tensorflow_bhe/*.so tensorflow_bhe/tensorflow_version.txt

# The core needs no TensorFlow, so it compiles while pip works.
$(VENV)/base.stamp:
	@$(MAKE) --no-print-directory -j2 build-tools core-objects
	@touch $@
build-tools:
	@echo "Installing $(TENSORFLOW) in $(VENV), and compiling the ops. This takes a few minutes, once."
	@$(PYTHON) -m venv $(VENV)
	@$(PIP) '$(TENSORFLOW)' 'setuptools>=77' pybind11 $$($(PYTHON) build_support/nvcc.py --requirements)
	@echo "TensorFlow is installed."
core-objects:
	@$(PYTHON) -m build_support.libraries core

# The package, with extras of pyproject.toml. The second has the first's too, and Keras 2,
# whose own requirements would put a second TensorFlow beside tensorflow-cpu.
$(VENV)/demo.stamp: pyproject.toml | native
	$(PIP) --no-build-isolation --editable '.[demo]'
	@touch $@
$(VENV)/dev.stamp: pyproject.toml | native
	$(PIP) --no-build-isolation --editable '.[demo,dev]'
	$(PIP) --no-deps $$(sed -E 's/^([0-9]+.[0-9]+).*/tf_keras==\1.*/' tensorflow_bhe/tensorflow_version.txt) tensorflow-recommenders
	@touch $@ $(VENV)/demo.stamp

# The libraries, built in place. setup.py recompiles only the files that changed.
native: tensorflow_bhe/tensorflow_version.txt
tensorflow_bhe/tensorflow_version.txt: $(VENV)/base.stamp $(CC_FILES) setup.py $(wildcard build_support/*.py) build_support/nvcc.options
	$(BIN)/python setup.py --quiet build_ext --inplace

# The C++ tests, which need no TensorFlow. To cross-compile, set CXX, EMULATOR and CORE_OUT.
# ONLY=word runs those that have the word in their name.
CORE_OUT ?= build/core

test-core test-cuda: test-%: $(CORE_OUT)/%_test
	$(EMULATOR) $< $(ONLY)

# They share the objects of any other build with the same flags.
$(addprefix $(CORE_OUT)/,core_test cuda_test cuda_bench serial_share): FORCE
	@$(PYTHON) -m build_support.libraries $(@F) $@
FORCE:

ADDRESSES := CORE_OUT=build/sanitized CXXFLAGS="-O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
# The thread sanitizer of g++ 12 fails to start where addresses are randomized widely.
THREADS := CORE_OUT=build/threads CXXFLAGS="-O1 -g1 -fsanitize=thread -DBHE_THREADED_GRID" EMULATOR="setarch -R"

test-sanitized: test-addresses test-threads
test-addresses:
	$(MAKE) test-core test-cuda $(ADDRESSES)
# The fuzzing has one thread, so a little of it will do.
test-threads:
	BHE_FUZZ_RUNS=200 $(MAKE) test-core test-cuda $(THREADS)

# RUNS damaged copies of each of six files, where the tests try 1,500.
RUNS ?= 100000
SEED ?= 1
fuzz:
	BHE_FUZZ_RUNS=$(RUNS) BHE_FUZZ_SEED=$(SEED) $(MAKE) test-core $(ADDRESSES)

# The same kernels on a GPU, with nvcc alone: the tests, the tests under each of NVIDIA's
# sanitizers, and the timings. SANITIZER=command takes the place of those sanitizers.
NVCC ?= nvcc
GPU_ARCH ?= native
GPU_OUT := build/gpu/$(GPU_ARCH)
CORE := $(wildcard cc/core/base/*.cc cc/core/hashed/*.cc)
CUDA := $(CORE) $(wildcard cc/cuda/*.cc) tests/cuda/device.cu.cc
CUDA_TEST := $(CUDA) tests/cc/main.cc $(wildcard tests/cuda/*_test.cc)
CUDA_BENCH := $(CUDA) benchmarks/gpu_kernels.cc

gpu-check: gpu-programs
	$(PYTHON) benchmarks/gpu_check.py $(GPU_OUT) $(ARGS) \
	  $(if $(filter undefined,$(origin SANITIZER)),,--sanitizer='$(SANITIZER)')

gpu-programs: $(GPU_OUT)/cuda_test $(GPU_OUT)/cuda_bench
$(GPU_OUT)/cuda_test: $(CUDA_TEST:%.cc=$(GPU_OUT)/%.o)
$(GPU_OUT)/cuda_bench: $(CUDA_BENCH:%.cc=$(GPU_OUT)/%.o)
$(GPU_OUT)/cuda_test $(GPU_OUT)/cuda_bench:
	$(NVCC) -arch=$(GPU_ARCH) $^ -o $@

$(GPU_OUT)/%.o: %.cc build_support/nvcc.options
	@mkdir -p $(@D)
	$(NVCC) --options-file build_support/nvcc.options -arch=$(GPU_ARCH) -lineinfo \
	  $(if $(filter %.cu.cc,$<),-x cu) -I. -MMD -MP -c $< -o $@

-include $(wildcard $(GPU_OUT)/*/*.d $(GPU_OUT)/*/*/*.d $(GPU_OUT)/*/*/*/*.d)
