"""Putting a published version to work."""
