"""Clusters of customers that keep their numbers, and what a marketer would say of each."""
