# Everything is set up under $(VENV) and build/. A torch that $(PYTHON) can import is used as it is.
PYTHON ?= python3
VENV ?= .venv
RANKS ?= 2
PYTEST_ARGS ?=
TIDY_ARGS ?=

BIN := $(abspath $(VENV))/bin
PIP := $(BIN)/python -m pip install --quiet
SOURCES := CMakeLists.txt pyproject.toml $(wildcard cmake/* include/* src/*/*.[ch] src/*/*/* cli/*.[ch] cli/*/* \
    nccl/* c10d/*pp c10d/sycl/* python/*.pth python/*/*.py)
C_FILES := $(wildcard include/*.h nccl/*.[ch] src/*/*.[ch] src/*/*/*.h cli/*.[ch] cli/*/*.[ch] examples/*.c bench/*/*.c \
    tests/*/*.[ch] tests/*/*/*.[ch])
CPP_FILES := $(wildcard c10d/*pp c10d/sycl/* tests/*/*pp)
# tests/ze compiles only against the headers that tests/ze/install.sh unpacks.
UNBUILT := $(if $(wildcard build/level-zero/sycl-2026),,tests/ze/%)
SYCL_FLAGS := -DSYCL_DISABLE_FSYCL_SYCLHPP_WARNING -isystem build/level-zero/sycl-2025/include
TIDY := clang-tidy --quiet $(TIDY_ARGS)
TIDY_SYCL := $(TIDY) $(wildcard tests/ze/sycl_*.cpp c10d/sycl/*) \
    -- -std=c++17 -Iinclude -Isrc $(SYCL_FLAGS) \
    -idirafter build/level-zero/debian/usr/include
SANITIZED := -DFERRY_BUILD_TESTS=ON --log-level=WARNING
export PATH := $(PATH):$(BIN)
MAKEFLAGS += --no-print-directory

.PHONY: kernels ptx spirv demo test frameworks lint format c-tests sanitized clean

demo: $(VENV)/has-ferry
	$(BIN)/ferry run -n $(RANKS) $(BIN)/python examples/train_gpt.py $(TEXT)

test: $(VENV)/has-ferry $(VENV)/has-test-tools sanitized
	$(BIN)/python -m ferryccl build
	$(BIN)/python -m pytest -q $(PYTEST_ARGS)

frameworks: $(VENV)/has-test-tools $(if $(WHEEL),,build/has-wheel)
	$(MAKE) -C tests/frameworks $(if $(WHEEL),WHEEL=$(abspath $(WHEEL)))
	$(BIN)/python -m pytest -q tests/frameworks $(PYTEST_ARGS)

c-tests: $(VENV)/has-torch
	command -v cmake >/dev/null || $(PIP) cmake
	cmake -S . -B build -DFERRY_BUILD_TESTS=ON --log-level=WARNING $(CMAKE_ARGS)
	cmake --build build --parallel $(shell nproc)

sanitized: c-tests
	cmake -S . -B build/asan $(SANITIZED) -DFERRY_SANITIZE=address,undefined
	cmake --build build/asan --parallel $(shell nproc) --target suite shortages fuzz_wire
	cmake -S . -B build/tsan $(SANITIZED) -DFERRY_SANITIZE=thread
	cmake --build build/tsan --parallel $(shell nproc) --target suite

# The shim is checked as it is built, as one unit.
lint: $(VENV)/has-ferry $(VENV)/has-lint-tools c-tests
	clang-format --dry-run --Werror $(C_FILES) $(CPP_FILES)
	$(BIN)/ruff format --check --quiet .
	$(BIN)/ruff check --quiet .
	$(BIN)/mypy
	printf '%s\n' $(filter-out $(UNBUILT),$(filter %.c,$(C_FILES))) | \
	    xargs -P $(shell nproc) -n 8 $(TIDY) -p build
	printf '#include "../%s" // NOLINT(bugprone-suspicious-include)\n' c10d/*.cpp \
	    $(filter-out $(UNBUILT),$(wildcard tests/ze/xpu_*.cpp)) >build/shim.cpp
	$(if $(UNBUILT),true,$(TIDY_SYCL)) & \
	$(TIDY) --config-file=.clang-tidy build/shim.cpp -- -std=c++20 -Iinclude \
	    $(SYCL_FLAGS) -isystem \
	    "$$($(BIN)/python -c 'from ferryccl import _build; print(_build.include_directory())')" \
	    && wait $$!

format: $(VENV)/has-lint-tools
	clang-format -i $(C_FILES) $(CPP_FILES)
	$(BIN)/ruff format --quiet .

clean:
	rm -rf build $(VENV)

# A .pth file, as --system-site-packages would miss a torch that is itself in a virtual environment.
$(VENV)/has-torch:
	$(PYTHON) -m venv $(VENV)
	if home=$$($(PYTHON) -c 'import torch; print(torch.__path__[0].removesuffix("/torch"))' 2>/dev/null); \
	then echo "$$home" >"$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/torch.pth"; \
	else echo "Installing torch, which is several GB." && $(PIP) torch; fi
	$(PIP) numpy
	touch $@

build/has-wheel: $(SOURCES) | $(VENV)/has-torch
	rm -rf build/wheel
	$(BIN)/python -m pip wheel --quiet --wheel-dir build/wheel .
	touch $@

$(VENV)/has-ferry: $(VENV)/has-torch build/has-wheel
	$(PIP) --force-reinstall build/wheel/*.whl
	touch $@

$(VENV)/has-test-tools: $(VENV)/has-torch
	$(PIP) pytest pytest-xdist expecttest transformers accelerate peft matplotlib scikit-build-core \
	    markdown-it-py
	touch $@

$(VENV)/has-lint-tools: $(VENV)/has-torch
	$(PIP) 'ruff==0.17.*' mypy
	touch $@

# The results are committed, so that installing needs no GPU toolkit.
PTX ?= src/device/kernels/kernels.ptx
SPIRV ?= src/device/kernels/kernels.spv
SPIRV_SOURCE ?= src/device/kernels/spirv.cl
KERNEL_FLAGS := -O2 -ffp-contract=off -fno-strict-aliasing -Wall -Wextra -Werror -Isrc
kernels: ptx spirv

ptx:
	clang-15 -S -target nvptx64-nvidia-cuda -march=sm_70 -Xclang -target-feature -Xclang +ptx63 \
	    -nogpulib -cl-std=CL1.2 -cl-no-stdinc $(KERNEL_FLAGS) src/device/kernels/ptx.cl -o $(PTX)

# The driver optimizes. LLVM's own passes make integer types that SPIR-V lacks.
spirv:
	clang-15 -c -emit-llvm -target spir64 -cl-std=CL2.0 -Xclang -disable-llvm-passes \
	    -Xclang -no-opaque-pointers -Xclang -disable-lifetime-markers -fdiscard-value-names \
	    $(KERNEL_FLAGS) $(SPIRV_SOURCE) -o $(SPIRV).bc
	llvm-spirv-15 --spirv-max-version=1.2 $(SPIRV).bc -o $(SPIRV)
	rm $(SPIRV).bc
