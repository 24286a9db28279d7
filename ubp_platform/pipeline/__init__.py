"""The steps of a run, as plain functions."""
