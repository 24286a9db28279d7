"""Scoring vectors on the hold-out, and reporting the result."""
