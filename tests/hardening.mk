# Long runs, which CI leaves out, and the record of what a release must keep. Included by the Makefile.
FUZZ_SECONDS ?= 600
FUZZ_FLAGS = -max_total_time=$(FUZZ_SECONDS) -max_len=2048 -len_control=0 -rss_limit_mb=4096 \
  -artifact_prefix=build/corpus/
FUZZ_ENVIRONMENT := SAMEDICE_QUIET=1 OMP_NUM_THREADS=1 ASAN_OPTIONS=allocator_may_return_null=1

.PHONY: fuzz test-large freeze

# An input that breaks a promise is saved as build/corpus/crash-*.
fuzz: $(PYTHON_PACKAGE)
	@tools/install-packages.sh $(TEST_PACKAGES) $(CLANG_PACKAGES) libclang-rt-dev
	$(PIP) install --quiet atheris
	$(CLANG) $(call configure,fuzz,$(TESTING) $(LIGHT) $(CPU_ONLY) -DSAMEDICE_SIMD=OFF \
	  -DSAMEDICE_SANITIZE=address$(COMMA)undefined$(COMMA)fuzzer-no-link)
	$(call build,fuzz,fuzz_api fuzz_acl fuzz_cudnn)
	mkdir -p $(addprefix build/corpus/,api acl cudnn files)
	set -e; for target in api acl cudnn; do \
	  $(FUZZ_ENVIRONMENT) build/fuzz/tests/fuzz/fuzz_$$target build/corpus/$$target $(FUZZ_FLAGS); done
	$(VENV)/bin/python tests/python/fuzz_files.py build/corpus/files $(FUZZ_FLAGS)

# Tensors of more than 2^31 elements, and growth to ten times the benchmarks' sizes. Needs 6 GB.
test-large: $(PYTHON_PACKAGE)
	$(VENV)/bin/python -m pytest --quiet tests/python/large.py
	OMP_NUM_THREADS=1 $(VENV)/bin/python benchmarks/python/growth.py

# Records the public names and the known answers. Its diff must remove no line that was released.
freeze: $(PYTHON_PACKAGE) build-tests
	$(call build,test,freeze_symbols)
	$(VENV)/bin/python tests/python/frozen.py

# `fuse` on every language model class in transformers, and `compare` on trained models.
.PHONY: test-models
test-models: $(PYTHON_PACKAGE)
	$(VENV)/bin/python tests/python/sweep_models.py
	$(VENV)/bin/python tests/python/compare_real_models.py
