"""Runs a model so as to record it, or to compare it with a recording."""
