"""The `samedice` command."""
