"""Merging the blocks into one vector."""
