"""The `ubp` command."""
