"""Finding, rendering and running the SQL models."""
