"""Boosted trees over (client, label) pairs. A label is any set of items."""
