# Each target installs what it needs: system packages on Debian and Ubuntu, the rest into .venv.

PYTHON ?= python3
JOBS ?= $(shell nproc)
WITH_CUDA := ON
CLANG := clang++-19
CLANG_FORMAT := clang-format-19
CLANG_TIDY := $$(command -v clang-tidy-22 || echo clang-tidy-19) --quiet

BIN := .venv/bin
DEMO := build/demo
PIP := $(BIN)/python -m pip install --quiet
PYTEST = $(BIN)/python -m pytest $(PYTEST_FLAGS)
IN_PARALLEL = --numprocesses $(JOBS) --dist loadfile
CONDA ?= $(firstword $(shell command -v micromamba; command -v mamba; command -v conda; true))
PACKAGES := scripts/install_packages.sh
CXX_FILES = $(shell find include src python tests examples -name '*.c' -o -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
# Under one name for the compiler and one locale, the wheel and the tests share their objects through
# ccache. Python would set this locale for the wheel alone.
export CXX
export LC_CTYPE ?= C.UTF-8

.PHONY: demo test test-judged test-heavy test-clang test-all test-gpu judges engines sdk cuda cuda-toolkit clang \
  lint docs api format bench sanitize install dist tools clean
.NOTPARALLEL:

# The demo does not need the CUDA engine, so that is left out unless it has been built already.
demo: WITH_CUDA = $(if $(wildcard .venv/lib/*/site-packages/ferrule/libferrule_cuda.so),ON,OFF)
demo: install
	$(PIP) onnx
	$(BIN)/python examples/segmenter.py $(DEMO)
	$(BIN)/ferrule optimize $(DEMO)/model.onnx --data $(DEMO)/photos --preset $(DEMO)/preset.json -o $(DEMO)/fast.onnx
	$(BIN)/ferrule predict $(DEMO)/fast.onnx $(DEMO)/new.png --draw $(DEMO)/drawn
	@echo "The drawn result is $(DEMO)/drawn/new.png"

test: install test-release
	$(PACKAGES) ffmpeg pkg-config
	$(PIP) --group test
	$(PYTEST) -m 'not heavy' $(IN_PARALLEL)

# The quickest heavy tests: against PyTorch and Paddle, and against Ultralytics on trained weights.
JUDGED := formats/test_paddle_models.py formats/test_paddle_operators.py formats/test_paddle_quantized.py \
  pytorch/test_from_torch.py pytorch/test_torch_operators.py pytorch/test_rewriters.py vision/test_ultralytics.py
test-judged: install judges
	$(PYTEST) -m heavy $(IN_PARALLEL) $(addprefix tests/python/,$(JUDGED))

test-heavy: test-release engines judges clang dist
	$(PACKAGES) golang-go debootstrap qemu-user
	$(PACKAGES) chromium || echo "Without Chromium, the report is not tested in a browser."
	$(PYTEST) -m heavy $(IN_PARALLEL) --ignore tests/python/backends/test_aarch64.py

test-all: cuda-toolkit engines sanitize test-aarch64 test test-clang test-heavy lint

# PyTorch, Paddle, OpenMMLab, Ray and the other tools that the heavy tests compare with.
judges: tools
	$(PIP) --group heavy
	$(PIP) --no-deps --group openmmlab

# The Python tests again, on a package that Clang has built.
test-clang: test-release engines clang
	$(PIP) --group test
	CXX=$(CLANG) CCACHE_BASEDIR=$(CURDIR) $(PIP) --upgrade --no-deps --no-build-isolation \
	  --target build/clang/packages --config-settings=build-dir=build/clang .
	PYTHONPATH=$(abspath build/clang/packages) $(PYTEST) -m 'not heavy' $(IN_PARALLEL) --ignore tests/python/project

# Clang builds these too.
sanitize: test-asan test-tsan
test-asan test-tsan: clang
test-asan: export LSAN_OPTIONS := suppressions=$(abspath tests/cpp/leaks.supp)
# Otherwise OpenVINO's TBB opens a library with RTLD_DEEPBIND, which the sanitizers refuse.
test-asan test-tsan: export TBB_ENABLE_SANITIZERS := 1

# The four CPU engines. The plug-ins are built whenever their SDK is there.
engines: sdk install
	$(PIP) --group engines
	$(PIP) --no-deps openvino  # its only other requirement reports usage to its maker

# The GPU engine. It builds without a GPU, and whenever nvcc, cuDNN and cuBLASLt are there.
cuda: cuda-toolkit install

# In a folder of their own, since PyTorch's wheels ask for other versions of the same packages.
cuda-toolkit: tools
	test -d .venv/cuda || \
	  nvcc -std=c++20 -E -x cu -include cublasLt.h -include cudnn_graph.h /dev/null >/dev/null 2>&1 || \
	  $(PIP) --target .venv/cuda --group cuda

# Every GPU test, compute-sanitizer and the benchmark; the report is build/gpu-report.md.
test-gpu: cuda judges
	$(BIN)/python bench/gpu_report.py --minutes 120

# What the oneDNN and ONNX Runtime plug-ins are built against. Of the latter only the header is used.
sdk: tools
ifeq ($(CONDA),)
	@echo "The oneDNN and ONNX Runtime plug-ins are left out: they need micromamba, mamba or conda."
else
	test -d .venv/sdk || $(CONDA) create --yes --quiet --prefix $(abspath .venv/sdk) \
	  --override-channels --channel conda-forge 'onednn=3.*=omp*' 'onnxruntime-cpp=*=*cpu*'
endif

# Wheels, SDKs and a source archive, in dist/. DIST names some of them: see scripts/dist.py.
dist: sdk cuda-toolkit
	$(PIP) --group dist
	CONDA=$(CONDA) $(BIN)/python scripts/dist.py $(DIST)

# The C++ tests, built as one of CMakePresets.json says.
test-%: tools
	$(PACKAGES) libgtest-dev
	cmake --preset $* --log-level=WARNING
	cmake --build build/$*
	ctest --test-dir build/$* --parallel $(JOBS) --output-on-failure

# Cross-built, and emulated on a processor with dot products and on one without.
test-aarch64: install
	$(PACKAGES) g++-aarch64-linux-gnu qemu-user
	$(PIP) --group test
	scripts/fetch_aarch64_libraries.sh build/aarch64-libraries
	cmake --preset aarch64 --log-level=WARNING
	cmake --build build/aarch64 --target ferrule_executable ferrule_test allocation_test
	for cpu in cortex-a76 cortex-a53; do \
	  QEMU_CPU=$$cpu ctest --test-dir build/aarch64 --parallel $(JOBS) --output-on-failure || exit; \
	done
	FERRULE_AARCH64=$(abspath build/aarch64/bin/ferrule) $(PYTEST) tests/python/backends/test_aarch64.py

# clang-tidy 22 skips system headers, which makes it three times as quick, but not every release has it.
lint: tools sdk cuda-toolkit
	$(PACKAGES) libgtest-dev $(CLANG_FORMAT)
	$(PACKAGES) clang-tidy-22 || $(PACKAGES) clang-tidy-19
	$(PIP) --group lint
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(CLANG_FORMAT) --dry-run --Werror $(CXX_FILES)
	cmake --preset lint --log-level=WARNING -DPython_EXECUTABLE=$(abspath $(BIN)/python)
	printf '%s\n' $(filter %.cpp %.cu,$(CXX_FILES)) | \
	  xargs -n 1 -P $(JOBS) $(CLANG_TIDY) -p build/lint
	$(CLANG_TIDY) $(filter %.c,$(CXX_FILES)) -- -std=c99 -Iinclude

# The tables that are generated from the reader, the targets and the benchmark's saved results.
docs: install
	$(PIP) --group test
	for page in operator_page engine_table speed_tables; do \
	  PYTHONPATH=tests/python:bench $(BIN)/python scripts/$$page.py || exit; \
	done

# The API reference, from the docstrings and the headers, in build/api/python and build/api/cpp.
api: install
	$(PACKAGES) doxygen
	$(PIP) --group docs
	$(BIN)/pdoc --docformat google --output-directory build/api/python ferrule
	doxygen -q scripts/Doxyfile

format:
	$(BIN)/ruff format
	$(CLANG_FORMAT) -i $(CXX_FILES)

# BENCH takes the arguments of bench/compare.py, as in `make bench BENCH=--quick`.
BENCH ?= --save build/bench.json --chart build/bench.svg
bench: engines judges
	$(BIN)/python bench/compare.py $(BENCH)

# Leaves .venv/bin/ferrule and .venv/bin/python ready. The build folder stays, so the next is quick.
install: tools
	$(PIP) --verbose --no-build-isolation --config-settings=build-dir=build/wheel \
	  --config-settings=cmake.define.FERRULE_CUDA=$(WITH_CUDA) .

clang:
	$(PACKAGES) clang-19 libclang-rt-19-dev llvm-19

tools:
	$(PACKAGES) g++ cmake ninja-build ccache patchelf python3-dev python3-venv libhwy-dev libprotozero-dev \
	  libfmt-dev nlohmann-json3-dev libcli11-dev libxxhash-dev libjpeg-dev \
	  libpng-dev zlib1g-dev libwebp-dev libyaml-cpp-dev libraqm-dev fonts-dejavu-core
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) 'pip>=25.1'
	$(PIP) --group build

clean:
	rm -rf build
