"""Proposing the settings for tables that we have never seen."""
