"""Segments, audiences and campaigns."""
