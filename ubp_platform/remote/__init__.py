"""Databases, object stores and Delta tables. Their libraries are imported only when one is used."""
