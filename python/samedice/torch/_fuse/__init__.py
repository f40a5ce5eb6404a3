"""How an unmodified language model, or its trainer, reaches the fused losses."""
