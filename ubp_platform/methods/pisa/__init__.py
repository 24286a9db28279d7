"""PISA, for repeat purchases."""
