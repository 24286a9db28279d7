# Dagster's own settings. Each workspace's run history uses them, and so does Docker Compose.
telemetry:
  enabled: false
nux:
  enabled: false
python_logs:
  python_log_level: INFO
concurrency:
  runs:
    max_concurrent_runs: 1  # a workspace has one writer, so a run that is launched during another waits in the queue
