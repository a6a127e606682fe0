# Each target sets up what it needs, inside $(VENV) and build/.
PYTHON ?= python3
VENV ?= .venv
# There is no tensorflow-cpu for Arm, where tensorflow itself is the CPU build.
TENSORFLOW ?= tensorflow$(if $(filter x86_64,$(shell uname -m)),-cpu)==2.22.*
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
export TF_CPP_MIN_LOG_LEVEL ?= 2

CC_FILES := $(wildcard cc/*/*.cc cc/*/*.h)
CC_TEST_FILES := $(wildcard tests/*/*.cc tests/*/*.h benchmarks/*.cc examples/*.c)

.PHONY: demo test test-core test-cuda test-python test-gpu-ops test-sanitized test-addresses test-threads fuzz gpu-check gpu-programs lint format bench bench-peers bench-accuracy bench-servers native clean

demo: native $(VENV)/demo.stamp
	$(BIN)/python examples/demo.py $(ARGS)

test: test-core test-cuda test-python test-gpu-ops

test-python: native $(VENV)/demo.stamp $(VENV)/dev.stamp
	$(BIN)/python -m pytest $(ARGS)

# The Python tests that reach the GPU's kernels: on a GPU if TensorFlow sees one, else simulated.
test-gpu-ops: native $(VENV)/demo.stamp $(VENV)/dev.stamp
	$(BIN)/python -m build_support.libraries build/libbhe_simulated_gpu.so
	$(BIN)/python -m pytest --gpu $(ARGS)

lint: $(VENV)/demo.stamp $(VENV)/dev.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $(CC_FILES) $(CC_TEST_FILES)
	$(BIN)/mypy

format: $(VENV)/dev.stamp
	$(BIN)/ruff format
	$(BIN)/ruff check --fix
	$(BIN)/clang-format -i $(CC_FILES) $(CC_TEST_FILES)

bench: native
	$(BIN)/python benchmarks/hashed_lookup.py $(ARGS)
	$(BIN)/python benchmarks/adaptive_layer.py $(ARGS)
	$(BIN)/python benchmarks/serving.py $(ARGS)
	$(MAKE) bench-peers ARGS=$(filter --headline,$(ARGS))

bench-peers: native build/peers/tfra.stamp build/peers/torch.stamp
	$(BIN)/python benchmarks/against_peers.py $(ARGS)

build/peers/%.stamp: benchmarks/peers/%.txt
	$(PYTHON) -m venv --clear $(basename $@)
	$(basename $@)/bin/python -m pip install --quiet --requirement $<
	touch $@

bench-accuracy: native $(VENV)/demo.stamp
	$(BIN)/python benchmarks/accuracy.py $(ARGS)

bench-servers: native
	PYTHONPATH=examples $(BIN)/python benchmarks/servers.py $(ARGS)

clean:
	rm -rf build dist *.egg-info tensorflow_bhe/*.so tensorflow_bhe/tensorflow_version.txt

$(VENV)/base.stamp: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	@echo "Installing $(TENSORFLOW) and compiling the ops; this takes a few minutes, once."
	$(PIP) '$(TENSORFLOW)' 'setuptools>=77' pybind11
	$(PIP) --no-build-isolation --editable .
	touch $@

# One extra of pyproject.toml.
$(VENV)/%.stamp: $(VENV)/base.stamp
	$(PIP) --no-build-isolation --editable '.[$*]'
	touch $@

# The libraries, built in place. setup.py recompiles only the files that changed.
native: tensorflow_bhe/tensorflow_version.txt
tensorflow_bhe/tensorflow_version.txt: $(VENV)/base.stamp $(CC_FILES) setup.py $(wildcard build_support/*.py) build_support/nvcc.options
	$(BIN)/python setup.py --quiet build_ext --inplace

# The C++ tests, which need no TensorFlow. To cross-compile, set CXX, EMULATOR and CORE_OUT.
CORE_OUT ?= build/core
CORE_FLAGS = $(shell $(PYTHON) -c 'from build_support.probe import *; print(*COMPILE_FLAGS)') $(CXXFLAGS)
CORE := $(wildcard cc/core/*.cc)
CUDA := $(CORE) $(wildcard cc/cuda/*.cc) tests/cuda/device.cu.cc
CUDA_TEST := $(CUDA) tests/cc/main.cc $(wildcard tests/cuda/*_test.cc)
CUDA_BENCH := $(CUDA) benchmarks/gpu_kernels.cc

test-core test-cuda: test-%: $(CORE_OUT)/%_test
	$(EMULATOR) $<

ADDRESSES := CORE_OUT=build/sanitized CXXFLAGS="-O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
# The thread sanitizer of g++ 12 fails to start where addresses are randomized widely.
THREADS := CORE_OUT=build/threads CXXFLAGS="-O1 -g1 -fsanitize=thread" EMULATOR="setarch -R"

test-sanitized: test-addresses test-threads
test-addresses:
	$(MAKE) test-core test-cuda $(ADDRESSES)
# The fuzzing has one thread, so a little of it will do.
test-threads:
	BHE_FUZZ_RUNS=200 $(MAKE) test-core $(THREADS)

# RUNS damaged copies of each of six files, where the tests try 1,500.
RUNS ?= 100000
SEED ?= 1
fuzz:
	BHE_FUZZ_RUNS=$(RUNS) BHE_FUZZ_SEED=$(SEED) $(MAKE) test-core $(ADDRESSES)

$(CORE_OUT)/core_test: $(patsubst %.cc,$(CORE_OUT)/%.o,$(CORE) $(wildcard tests/cc/*.cc))
# With no nvcc the kernels run on the simulated grid.
$(CORE_OUT)/cuda_test: $(CUDA_TEST:%.cc=$(CORE_OUT)/%.o)
$(CORE_OUT)/cuda_bench: $(CUDA_BENCH:%.cc=$(CORE_OUT)/%.o)
$(addprefix $(CORE_OUT)/,core_test cuda_test cuda_bench):
	$(CXX) $(CXXFLAGS) $^ -pthread $(LDFLAGS) -o $@

$(CORE_OUT)/%.o: %.cc
	@mkdir -p $(@D)
	@echo compiling $<
	@$(CXX) $(CORE_FLAGS) -Werror -I. -MMD -MP -c $< -o $@

# The same kernels on a GPU, with nvcc alone. SANITIZER=compute-sanitizer watches the tests.
NVCC ?= nvcc
GPU_ARCH ?= native
GPU_OUT := build/gpu/$(GPU_ARCH)

gpu-check: gpu-programs
	$(SANITIZER) $(GPU_OUT)/cuda_test
	$(GPU_OUT)/cuda_bench $(GPU_OUT) $(ARGS)
	@if $(PYTHON) -c 'import torch' 2> /dev/null; then $(PYTHON) benchmarks/gpu_torch.py $(GPU_OUT); \
	else echo "$(PYTHON) has no PyTorch, so it is left out."; fi

gpu-programs: $(GPU_OUT)/cuda_test $(GPU_OUT)/cuda_bench
$(GPU_OUT)/cuda_test: $(CUDA_TEST:%.cc=$(GPU_OUT)/%.o)
$(GPU_OUT)/cuda_bench: $(CUDA_BENCH:%.cc=$(GPU_OUT)/%.o)
$(GPU_OUT)/cuda_test $(GPU_OUT)/cuda_bench:
	$(NVCC) -arch=$(GPU_ARCH) $^ -o $@

$(GPU_OUT)/%.o: %.cc build_support/nvcc.options
	@mkdir -p $(@D)
	$(NVCC) --options-file build_support/nvcc.options -arch=$(GPU_ARCH) -lineinfo \
	  $(if $(filter %.cu.cc,$<),-x cu) -I. -MMD -MP -c $< -o $@

-include $(wildcard $(foreach out,$(CORE_OUT) $(GPU_OUT),$(out)/*/*.d $(out)/*/*/*.d))
