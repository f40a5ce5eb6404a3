"""Floor 4: how an unmodified model reaches the operators."""
