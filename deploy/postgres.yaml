# The image adds this to dagster.yaml.
storage:
  postgres:
    postgres_db:
      scheme: postgresql+psycopg2
      hostname: { env: POSTGRES_HOST }
      port: { env: POSTGRES_PORT }
      username: ubp
      password: { env: POSTGRES_PASSWORD }
      db_name: dagster
