# The search for cliffs, and the comparison with other libraries. Included by the Makefile.
.PHONY: sweep

# SWEEP_FLAGS='--only layout --threads 1 --largest 2e6' runs a part.
sweep: $(PYTHON_PACKAGE)
	$(VENV)/bin/python benchmarks/python/sweep.py $(SWEEP_FLAGS)
