# Each target sets up what it needs, inside $(VENV) and build/.
PYTHON ?= python3
VENV ?= .venv
# There is no tensorflow-cpu for Arm, where tensorflow itself is the CPU build.
TENSORFLOW ?= tensorflow$(if $(filter x86_64,$(shell uname -m)),-cpu)==2.22.*
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
export TF_CPP_MIN_LOG_LEVEL ?= 2

CC_FILES := $(wildcard cc/*/*.cc cc/*/*.h)
CC_TEST_FILES := $(wildcard tests/*/*.cc tests/*/*.h)

.PHONY: demo test test-core test-python lint format bench native clean

demo: native $(VENV)/demo.stamp
	$(BIN)/python examples/demo.py $(ARGS)

test: test-core test-python

test-python: native $(VENV)/demo.stamp $(VENV)/dev.stamp
	$(BIN)/python -m pytest $(ARGS)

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
	$(BIN)/python benchmarks/dynamic_table.py $(ARGS)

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
tensorflow_bhe/tensorflow_version.txt: $(VENV)/base.stamp $(CC_FILES) setup.py $(wildcard build_support/*.py)
	$(BIN)/python setup.py --quiet build_ext --inplace

# The core's own tests, which need no TensorFlow. To cross-compile, set CXX, EMULATOR and CORE_OUT.
CORE_OUT ?= build/core
CORE_FLAGS = $(shell $(PYTHON) -c 'from build_support.probe import *; print(*COMPILE_FLAGS)') $(CXXFLAGS)
CORE_OBJECTS := $(patsubst %.cc,$(CORE_OUT)/%.o,$(wildcard cc/core/*.cc tests/cc/*.cc))

test-core: $(CORE_OUT)/core_test
	$(EMULATOR) $<

$(CORE_OUT)/core_test: $(CORE_OBJECTS)
	$(CXX) $(CXXFLAGS) $^ -pthread $(LDFLAGS) -o $@

$(CORE_OUT)/%.o: %.cc
	@mkdir -p $(@D)
	$(CXX) $(CORE_FLAGS) -Werror -I. -MMD -MP -c $< -o $@

-include $(CORE_OBJECTS:.o=.d)
