"""BUHS, for the long tail."""
