"""VELF, for new and rare clients and products."""
