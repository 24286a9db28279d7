"""Whom to address: a table of the customers, filters on it, and look-alikes."""
