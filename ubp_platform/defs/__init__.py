"""The Dagster definitions. No other module imports Dagster."""
