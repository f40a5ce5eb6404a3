"""Builds, tests and times samedice on a GPU, and writes one report."""
