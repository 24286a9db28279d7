telemetry:
  enabled: false
nux:
  enabled: false
python_logs:
  python_log_level: INFO

storage:
  postgres:
    postgres_db:
      scheme: postgresql+psycopg2
      hostname: { env: POSTGRES_HOST }
      port: { env: POSTGRES_PORT }
      username: ubp
      password: { env: POSTGRES_PASSWORD }
      db_name: dagster
