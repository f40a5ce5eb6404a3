# The search for cliffs, and the comparison with other libraries. Included by the Makefile.
.PHONY: sweep bench-peers

# SWEEP_FLAGS='--only layout --threads 1 --largest 2e6' runs a part.
sweep: $(PYTHON_PACKAGE)
	$(VENV)/bin/python benchmarks/python/sweep.py $(SWEEP_FLAGS)

bench: bench-peers

bench-peers: $(PYTHON_PACKAGE)
	$(PIP) install --quiet --requirement benchmarks/python/requirements-peers.txt
	OMP_NUM_THREADS=1 $(VENV)/bin/python benchmarks/python/peers.py
