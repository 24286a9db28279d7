"""The PLE multi-task model."""
