"""The propensity network."""
