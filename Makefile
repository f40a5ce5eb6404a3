# Each target installs the Debian packages that it needs, and builds under build/.
TEXT ?= README.md
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)

BUILD_PACKAGES := g++ cmake ninja-build libhwy-dev
TEST_PACKAGES := $(BUILD_PACKAGES) libgtest-dev libgmock-dev libopenblas-dev pkg-config ccache \
  libboost-context-dev
CLANG_PACKAGES := clang libomp-dev
BENCH_PACKAGES := $(TEST_PACKAGES) libbenchmark-dev librandom123-dev

# The tests' build and the wheel's compile the library with the same flags, so ccache does it once.
CACHED := CMAKE_CXX_COMPILER_LAUNCHER=$$(command -v ccache)
export CCACHE_BASEDIR := $(CURDIR)

# $(call configure,<folder>,<options>[,<source>]), $(call build,<folder>,<targets>),
# $(call check,<folder>,<options>)
configure = $(CACHED) cmake -S $(or $(3),.) -B build/$(1) -G Ninja --log-level=WARNING $(2)
build = cmake --build build/$(1) -j $(JOBS) $(if $(2),--target $(2))
check = ctest --test-dir build/$(1) -j $(JOBS) --output-on-failure --no-tests=error $(2)
COMMA := ,
TESTING := -DSAMEDICE_TESTS=ON -DSAMEDICE_EXAMPLES=ON -DSAMEDICE_WERROR=ON
CPU_ONLY := -DSAMEDICE_CUDA=OFF
ONE_GPU := -DSAMEDICE_CUDA_ARCHITECTURES=90
CLANG := CC=clang CXX=clang++
# Quick to compile; the SIMD kernels keep their own, higher level.
LIGHT := -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG=-O1

.PHONY: demo install quick build-tests test test-cpp test-sanitizers test-threads test-arm test-clang bench \
        bench-cpp lint lint-cpp format clean
.NOTPARALLEL:

demo:
	@tools/install-packages.sh $(BUILD_PACKAGES)
	@$(call configure,release,$(CPU_ONLY) -DSAMEDICE_EXAMPLES=ON)
	@$(call build,release,language_model)
	@build/release/examples/language_model/language_model "$(TEXT)"

install:
	@tools/install-packages.sh $(BUILD_PACKAGES)
	$(call configure,install)
	$(call build,install)
	cmake --install build/install --prefix "$(PREFIX)"

test: test-cpp test-python test-python-oldest

quick: build-tests python-package
	$(call check,test,-L 'core|acl|cudnn|ascendc')
	$(call PYTEST,$(VENV)) -m 'not slow'

build-tests:
	@tools/install-packages.sh $(TEST_PACKAGES)
	$(call configure,test,$(TESTING) -DSAMEDICE_SIMT=ON $(ONE_GPU))
	$(call build,test)

test-cpp: build-tests
	$(call check,test)

test-sanitizers:
	@tools/install-packages.sh $(TEST_PACKAGES)
	$(call configure,sanitizers,$(TESTING) $(CPU_ONLY) -DSAMEDICE_SIMT=ON \
	  -DSAMEDICE_SANITIZE=address$(COMMA)undefined)
	$(call build,sanitizers)
	$(call check,sanitizers)

# libgomp is not instrumented, so this covers the ACL layer's own threads with OpenMP's turned off.
test-threads:
	@tools/install-packages.sh $(TEST_PACKAGES)
	$(call configure,threads,$(TESTING) $(LIGHT) $(CPU_ONLY) \
	  -DSAMEDICE_SANITIZE=thread -DSAMEDICE_SIMD=OFF)
	$(call build,threads,acl_tests)
	OMP_NUM_THREADS=1 $(call check,threads,-L acl)

# Emulation is slow, so the plain kernels skip the cases of the loss, the divergence and layouts.
test-arm:
	@tools/install-packages.sh $(BUILD_PACKAGES) g++-aarch64-linux-gnu qemu-user googletest
	$(call configure,arm,$(TESTING) $(LIGHT) $(CPU_ONLY) -DSAMEDICE_COMPAT=OFF \
	  --toolchain cmake/aarch64-qemu.cmake -DSAMEDICE_GTEST_SOURCE=/usr/src/googletest)
	$(call build,arm)
	GTEST_FILTER='-*Layouts.*/plain:*CrossEntropy*/plain:*Divergence.*/plain' $(call check,arm)

# Two checks in one build: another compiler, and a user's project with add_subdirectory.
test-clang:
	@tools/install-packages.sh $(TEST_PACKAGES) $(CLANG_PACKAGES)
	$(CLANG) $(call configure,clang,-DSAMEDICE_TESTS=ON -DSAMEDICE_WERROR=ON \
	  -DSAMEDICE_COMPAT=OFF $(LIGHT) $(CPU_ONLY),tests/package/embedding)
	$(call build,clang)
	$(call check,clang,-L core)

bench: bench-cpp bench-python

# BENCH_FLAGS=--benchmark_filter=dropout\|copy runs some of the cases.
bench-cpp:
	@tools/install-packages.sh $(BENCH_PACKAGES)
	$(call configure,release,$(CPU_ONLY) -DSAMEDICE_BENCHMARKS=ON)
	$(call build,release,samedice_bench)
	build/release/benchmarks/samedice_bench $(BENCH_FLAGS)

SOURCES = $(shell find include src compat python tests benchmarks examples \
  -name '*.h' -o -name '*.cc' -o -name '*.c' -o -name '*.cu' -o -name '*.cuh')

lint: lint-cpp lint-python

lint-cpp:
	@tools/install-packages.sh $(BENCH_PACKAGES) clang-format clang-tidy libomp-dev python3
	@clang-format --dry-run --Werror $(SOURCES)
	$(call configure,lint,$(TESTING) $(CPU_ONLY) -DSAMEDICE_SIMT=ON -DSAMEDICE_BENCHMARKS=ON)
	tools/clang-tidy.sh build/lint

format:
	@clang-format -i $(SOURCES)

clean:
	rm -rf build

-include python/python.mk
include tests/hardening.mk
-include benchmarks/python/sweep.mk
include tools/gpu_check.mk
