"""The steps as Dagster assets, checks, jobs and schedules."""
