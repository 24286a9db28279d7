"""The stack, which merges the blocks."""
