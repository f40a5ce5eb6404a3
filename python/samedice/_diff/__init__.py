"""Compares two runs of a model. It needs neither the model nor PyTorch."""
