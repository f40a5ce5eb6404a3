"""Floor 1: tensors and PyTorch's state."""
