# Checks on a GPU, and their rehearsal without one. CONTRIBUTING.md describes them.
REPORT ?= build/gpu-check-report
GPU_CHECK = PYTHONPATH=tools$${PYTHONPATH:+:$$PYTHONPATH} $(1) -m gpu_check --jobs $(JOBS) --report "$(REPORT)" \
  --gtest "$(GTEST_SOURCE)" $(GPU_CHECK_FLAGS)

.PHONY: gpu-check gpu-check-rehearsal test-python-cuda

# Installs nothing, since a machine with a GPU may be offline.
gpu-check:
	$(call GPU_CHECK,$(PYTHON))

gpu-check-rehearsal: $(PYTHON_TOOLS)
	@tools/install-packages.sh $(TEST_PACKAGES)
	$(CACHED) $(call GPU_CHECK,$(VENV)/bin/python) --rehearse all

test-python-cuda: $(PYTHON_TOOLS)
	@tools/install-packages.sh $(TEST_PACKAGES)
	$(CACHED) $(call GPU_CHECK,$(VENV)/bin/python) --rehearse python

test: test-python-cuda
