"""Floor 2: dropout and the distributions."""
