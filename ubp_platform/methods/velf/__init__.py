"""VELF, for new and rare customers and products."""
