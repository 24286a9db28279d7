"""Clusters of clients that keep their numbers, and what a marketer would say of each."""
