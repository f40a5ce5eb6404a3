# The Python package's targets. Included by the Makefile, so paths start at the repository's root.
PYTHON ?= python3
VENV ?= build/venv
OLDEST_VENV ?= build/venv-oldest
WHEEL_VENV ?= build/venv-wheel
# The Python that a release's wheel is tried on. A later one than 3.12 shows that one file serves.
WHEEL_TEST_PYTHON ?= $(WHEEL_VENV)/bin/python
WHEEL_FLAGS ?=
PYTEST_FLAGS ?=
PYTHON_BENCHMARKS += benchmarks/python/steps.py
PYTHON_BENCHMARKS += benchmarks/python/torch_speed.py
PYTHON_BENCHMARKS += benchmarks/python/attention.py
PYTHON_BENCHMARKS += benchmarks/python/replay.py
PYTHON_BENCHMARKS += benchmarks/python/linear_cross_entropy.py
PYTHON_BENCHMARKS += benchmarks/python/random_speed.py

# Without its bytecode PyTorch takes four times as long to import, in each process that a test starts.
unexport PYTHONDONTWRITEBYTECODE

PIP := $(VENV)/bin/python -m pip --disable-pip-version-check
PYTEST = OMP_WAIT_POLICY=passive $(1)/bin/python -m pytest --quiet -n $(JOBS) --dist worksteal \
  $(PYTEST_FLAGS)
PYTHON_TOOLS := $(VENV)/.samedice-tools
PYTHON_PACKAGE := $(VENV)/.samedice-package
PYTHON_PACKAGE_SOURCES := pyproject.toml CMakeLists.txt \
  $(shell find cmake include src python -type f -not -name '*.pyc' -not -name '*.so')
HAS_VENV_AND_HEADERS := 'import ensurepip, sysconfig; open(sysconfig.get_path("include") + "/Python.h")'

# Left alone, the build would take Python's name for the compiler, and ccache tells names apart.
PIP_CACHED := CXX=$${CXX:-c++} $(CACHED)

.PHONY: python-package test-python test-python-oldest test-python-install lint-python bench-python demo-python \
        wheel

$(PYTHON_TOOLS): python/requirements-dev.txt
	@tools/install-packages.sh $(BUILD_PACKAGES) git ccache
	@$(PYTHON) -c $(HAS_VENV_AND_HEADERS) 2>/dev/null || tools/install-packages.sh python3-venv python3-dev
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(PIP) install --quiet --no-compile --requirement $<
	touch $@

# As a release is made: an sdist, which pip turns into a wheel outside the checkout. The build
# folder lies as deep as the tests' does and has their flags, so that ccache finds their objects.
$(PYTHON_PACKAGE): $(PYTHON_TOOLS) $(PYTHON_PACKAGE_SOURCES)
	rm -rf build/dist && mkdir -p build
	$(VENV)/bin/python -m build --sdist --no-isolation --outdir build/dist >build/dist.log 2>&1 || \
	  { cat build/dist.log; false; }
	scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && \
	  TMPDIR=$$scratch CCACHE_BASEDIR=$$scratch $(PIP_CACHED) $(PIP) wheel --quiet --no-deps \
	  --config-settings build-dir=build/wheel --config-settings cmake.define.SAMEDICE_WERROR=ON \
	  --config-settings cmake.args=$(ONE_GPU) --wheel-dir build/dist build/dist/*.tar.gz
	$(PIP) install --quiet --no-deps --force-reinstall build/dist/*.whl
	touch $@

python-package: $(PYTHON_PACKAGE)

test-python: $(PYTHON_PACKAGE) test-python-install
	@tools/install-packages.sh chromium chromium-driver
	$(call PYTEST,$(VENV))

# $(call environment,<Python's version>) makes the target's folder, with the requirements that it
# depends on. That Python comes from conda-forge if the machine has none.
define environment
test -x $(@D)/bin/python || python$(1) -m venv $(@D) 2>/dev/null || \
  { rm -rf $(@D); micromamba create -qy -p $(abspath $(@D)) -c conda-forge python=$(1) pip; }
$(@D)/bin/python -m pip install --quiet --no-compile --requirement $<
touch $@
endef

$(OLDEST_VENV)/.samedice-tools: python/requirements-oldest.txt
	$(call environment,3.10)

$(WHEEL_VENV)/.samedice-tools: python/requirements-wheel.txt
	$(call environment,3.12)

# What a release uploads, in dist/: the sdist, and a wheel with the CUDA kernels for Python 3.12 and
# later. It asks for this machine's glibc; cibuildwheel's containers have an older one.
wheel: $(WHEEL_VENV)/.samedice-tools
	@command -v nvcc >/dev/null || { echo "make wheel needs nvcc on the PATH" >&2; false; }
	rm -rf dist build/release-wheel
	$(WHEEL_VENV)/bin/python -m build --outdir build/release-wheel $(WHEEL_FLAGS)
	PATH=$(abspath $(WHEEL_VENV))/bin:$$PATH auditwheel repair --wheel-dir dist build/release-wheel/*.whl
	cp build/release-wheel/*.tar.gz dist
	$(WHEEL_VENV)/bin/abi3audit --strict dist/*.whl
	$(WHEEL_VENV)/bin/twine check --strict dist/*
	tests/package/check_wheel.sh $(WHEEL_TEST_PYTHON) dist/*.whl cuda

test-python-oldest: $(PYTHON_PACKAGE) $(OLDEST_VENV)/.samedice-tools
	scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && \
	  TMPDIR=$$scratch CCACHE_BASEDIR=$$scratch $(PIP_CACHED) $(OLDEST_VENV)/bin/python -m pip install \
	  --quiet --no-deps --no-cache-dir --force-reinstall --config-settings build-dir=build/wheel \
	  --config-settings cmake.define.SAMEDICE_WERROR=ON \
	  --config-settings cmake.define.SAMEDICE_CUDA=OFF build/dist/*.tar.gz
	$(call PYTEST,$(OLDEST_VENV)) -m 'not downloads'

test-python-install: $(PYTHON_PACKAGE)
	$(PIP_CACHED) tests/package/check_python.sh $(abspath $(VENV))/bin/python \
	  $(CURDIR)/build/dist/*.whl

lint-python: $(PYTHON_TOOLS)
	$(VENV)/bin/ruff format --check --quiet --exclude '*.md'
	$(VENV)/bin/ruff check --quiet
	$(VENV)/bin/mypy
	PYTHONPATH=python $(VENV)/bin/lint-imports --no-cache
	@tools/install-packages.sh clang-tidy libomp-dev
	$(call configure,lint-bindings,-DSAMEDICE_PYTHON=ON -DSAMEDICE_COMPAT=OFF $(CPU_ONLY) \
	  -DPython_EXECUTABLE=$(abspath $(VENV))/bin/python)
	tools/clang-tidy.sh build/lint-bindings python/bindings

bench-python: $(PYTHON_PACKAGE)
	set -e; for benchmark in $(PYTHON_BENCHMARKS); do $(VENV)/bin/python $$benchmark; done

demo-python: $(PYTHON_PACKAGE)
	$(VENV)/bin/python examples/finetune_distilgpt2.py LICENSE
