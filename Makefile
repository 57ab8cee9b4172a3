# Each target makes the environment that it needs, in $(VENV).
PYTHON ?= python3
VENV ?= .venv
# The commits that `compare` measures, and the ratio between them that counts as a regression.
BASE ?= HEAD~1
HEAD ?= HEAD
FACTOR ?= 1.1
# `check-dist` installs into each of these. `test` also uses the last that runs and is not PYTHON.
PYTHONS ?= python3.11 python3.12 python3.13 python3.14
# Bytecode and reference counts differ between versions of Python, and these tests depend on them.
VERSION_TESTS = tests/twins tests/capture
BIN = $(VENV)/bin
# cython-lint looks for pycodestyle there.
export PATH := $(abspath $(BIN)):$(PATH)
EXTENSION_SOURCES = setup.py $(shell find mgbcore/_ext -name '*.pyx' -o -name '*.pxd' -o -name '*.[ch]')

.PHONY: build demo test test-other-python test-aarch64 lint types sanitize bench compare report peers \
	docs dist check-dist gpu clean

build: $(VENV)/.built

demo: $(VENV)/.built $(VENV)/.examples
	$(BIN)/python examples/scikit_image.py $(if $(PHOTOS),"$(PHOTOS)")
	@echo
	$(BIN)/python examples/image_batch.py $(if $(PHOTOS),"$(PHOTOS)")

test: lint types $(VENV)/.docs
	$(BIN)/pytest --numprocesses 2
	@$(MAKE) --no-print-directory test-other-python

test-other-python: $(VENV)/.created
	$(BIN)/python tools/check_other_python.py --pythons $(PYTHONS) --tests $(VERSION_TESTS)

lint: $(VENV)/.built $(VENV)/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/cython-lint $(filter %.pyx %.pxd,$(EXTENSION_SOURCES))
	$(BIN)/lint-imports

types: $(VENV)/.built $(VENV)/.test
	$(BIN)/mypy
	$(BIN)/stubtest --mypy-config-file pyproject.toml --allowlist tests/stubtest_allowlist.txt \
		--ignore-unused-allowlist mgbcore._ext

bench: $(VENV)/.built $(VENV)/.bench
	$(BIN)/asv machine --yes
	$(BIN)/asv run --python=same --show-stderr $(ASV_FLAGS)

compare: $(VENV)/.bench
	$(BIN)/asv machine --yes
	$(BIN)/asv continuous --factor $(FACTOR) --split --show-stderr $(ASV_FLAGS) $(BASE) $(HEAD)

report: $(VENV)/.bench
	$(BIN)/asv publish

# glibc then reuses pages for the peers' results, as our pool does for ours.
REUSED_PAGES = MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=8000000000 MALLOC_ARENA_MAX=1

peers: $(VENV)/.built $(VENV)/.peers
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(REUSED_PAGES) $(BIN)/python -m asv_bench.peers $(PEERS_FLAGS)

docs: $(VENV)/.built $(VENV)/.docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict --site-dir build/site

# The wheel is built from the sdist. An old list of sources would hide a gap in MANIFEST.in.
dist: $(VENV)/.release
	rm -rf dist *.egg-info/SOURCES.txt
	$(BIN)/pyproject-build --quiet
	$(BIN)/twine check --strict dist/*

check-dist: dist
	$(BIN)/python tools/check_dist.py --pythons $(PYTHONS) --tests $(VERSION_TESTS)

# Unlike the others, these install nothing: they use $(PYTHON) as it is, so that they work offline.
# Each step is meant to take under 8 minutes, and the most telling come first.
GPU_STEPS = gpu-kernels gpu-memcheck gpu-bench gpu-indexing gpu-elementwise gpu-programs gpu-windows \
	gpu-rest gpu-racecheck
# pytest-benchmark warns under xdist, and a warning is an error here.
GPU_TESTS = $(PYTHON) -m pytest -p no:benchmark --device cuda
GPU_TESTS_AT_ONCE = $(GPU_TESTS) --numprocesses logical --maxprocesses 12 --dist worksteal
SANITIZE_GPU = compute-sanitizer --error-exitcode 1 --kernel-name kns=mgbcore_ --report-api-errors no
GPU_INDEXING = $(patsubst %,tests/ops/test_%.py,copy gather scatter joining rearranging sorting)
GPU_ELEMENTWISE = tests/cuda/test_expressions.py tests/ops/test_elementwise.py tests/ops/test_reductions.py
GPU_PROGRAMS = tests/end_to_end/test_random_programs.py
GPU_WINDOWS = tests/nn/test_convolution.py tests/nn/test_pooling.py tests/vision

.PHONY: gpu-build $(GPU_STEPS)

gpu:
	$(MAKE) --keep-going --jobs 1 $(GPU_STEPS)

gpu-build:
	$(PYTHON) setup.py --quiet build_ext --inplace

$(GPU_STEPS): gpu-build

gpu-kernels:
	$(GPU_TESTS_AT_ONCE) tests/cuda $(GPU_ELEMENTWISE:%=--ignore %)

gpu-memcheck:
	$(SANITIZE_GPU) --tool memcheck $(GPU_TESTS) --no-pool tests/cuda/test_kernels.py -k "not billion"

gpu-bench:
	$(PYTHON) -m asv_bench.gpu

gpu-indexing:
	$(GPU_TESTS_AT_ONCE) $(GPU_INDEXING)

gpu-elementwise:
	$(GPU_TESTS_AT_ONCE) $(GPU_ELEMENTWISE)

gpu-programs:
	$(GPU_TESTS_AT_ONCE) $(GPU_PROGRAMS)

gpu-windows:
	$(GPU_TESTS_AT_ONCE) $(GPU_WINDOWS)

gpu-rest:
	$(GPU_TESTS_AT_ONCE) \
		$(addprefix --ignore ,tests/cuda $(GPU_INDEXING) $(GPU_ELEMENTWISE) $(GPU_PROGRAMS) $(GPU_WINDOWS))

gpu-racecheck:
	$(SANITIZE_GPU) --tool racecheck $(GPU_TESTS) tests/cuda/test_kernels.py -k "not billion"

clean:
	rm -rf $(VENV) .asv build dist *.egg-info
	find mgbcore/_ext -name '*.so' -delete

$(VENV)/.created: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade pip
	touch $@

$(VENV)/.installed: $(VENV)/.created
	$(BIN)/pip install --quiet --upgrade "setuptools>=77" "Cython>=3.1" "numpy>=2.1"
	$(BIN)/pip install --quiet --no-build-isolation --editable .
	touch $@ $(VENV)/.built

# make has judged this target before a first install builds the extensions, so look again.
$(VENV)/.built: $(EXTENSION_SOURCES) | $(VENV)/.installed
	@test -e $@ && test -z "$$(find $^ -newer $@)" || $(BIN)/python setup.py --quiet build_ext --inplace
	touch $@

# The packages of one extra, without building the project.
$(addprefix $(VENV)/.,examples test bench peers docs release): $(VENV)/.%: $(VENV)/.created
	$(BIN)/python -c "import tomllib; \
	project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
	print(*project['optional-dependencies']['$*'], sep='\n')" > $@.txt
	$(BIN)/pip install --quiet --requirement $@.txt
	touch $@

# A copy of the sources is built with AddressSanitizer and UBSan, which Python must load first.
SANITIZERS = -fsanitize=address,undefined -fno-sanitize-recover=all -fno-wrapv
KERNEL_TESTS = $(patsubst %,ops/test_%.py,copy elementwise gather scatter joining rearranging reductions products) \
	nn/test_convolution.py nn/test_pooling.py vision/test_sampling.py vision/test_roi.py passes \
	vision/test_filters.py vision/test_kinds_of_image.py ops/test_other_ufuncs.py ops/routines \
	ops/test_shared_library_calls.py linalg/test_extension.py \
	planner/test_placement.py end_to_end/test_random_programs.py end_to_end/test_random_bands.py \
	capture/test_same_as_plain.py twins

sanitize: $(VENV)/.built $(VENV)/.test
	mkdir -p build/sanitized
	tar -c --exclude '*.so' mgbcore tests asv_bench setup.py pyproject.toml README.md \
		| tar -x -C build/sanitized
	cd build/sanitized && MGBCORE_CFLAGS="-O1 -g1 $(SANITIZERS)" LDFLAGS="$(SANITIZERS)" \
		$(abspath $(BIN))/python setup.py --quiet build_ext --inplace
	cd build/sanitized && LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONMALLOC=malloc MGBCORE_POOL_BYTES=0 \
		$(abspath $(BIN))/python -m pytest --capture=sys $(KERNEL_TESTS:%=tests/%)

test-aarch64: $(VENV)/.built
	$(BIN)/python tools/check_aarch64.py $(KERNEL_TESTS:%=tests/%) $(PYTEST_FLAGS)
