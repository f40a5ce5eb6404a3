"""Floor 2: everything that takes a softmax over classes."""
