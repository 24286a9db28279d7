# POSTGRES_PASSWORD=... SHOP=/folder/with/ubp.toml docker compose up --build --detach
# docs/deployment.md explains it.
name: ubp

x-ubp: &ubp
  build: .
  image: ubp-platform
  init: true
  restart: unless-stopped

x-dagster: &dagster
  <<: *ubp
  env_file:
    - { path: "${SHOP}/secrets.env", required: false }
  environment:
    POSTGRES_HOST: postgres
    POSTGRES_PORT: "5432"
    POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
    UBP_TRACKING__URI: http://mlflow:5000
    UBP_TRACKING__UI_URL: http://127.0.0.1:5000
  volumes:
    - ${SHOP:?name the folder that holds ubp.toml and the data}:/shop:ro
    - workspace:/workspace
    - dagster-logs:/dagster/storage

x-checked: &checked
  interval: 30s
  timeout: 25s
  retries: 5
  start_period: 90s

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: ubp
      POSTGRES_DB: dagster
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      <<: *checked
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, ubp, --dbname, dagster]

  mlflow:
    <<: *ubp
    command: >
      mlflow server --host 0.0.0.0 --port 5000 --workers 1
      --backend-store-uri sqlite:////mlflow/mlflow.db --artifacts-destination /mlflow/artifacts
      --allowed-hosts mlflow:*,localhost:*,127.0.0.1:*
    environment:
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports:
      - 127.0.0.1:5000:5000
    volumes:
      - mlflow:/mlflow
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5000/health')"]

  webserver:
    <<: *dagster
    command: dagster-webserver --host 0.0.0.0 --port 3000 --workspace /dagster/workspace.yaml
    ports:
      - 127.0.0.1:3000:3000
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:3000/server_info')"]

  daemon:
    <<: *dagster
    command: dagster-daemon run --workspace /dagster/workspace.yaml
    depends_on:
      # The web server goes first, so that only one of the two creates Dagster's tables.
      webserver: { condition: service_healthy }
      mlflow: { condition: service_started }
    healthcheck:
      <<: *checked
      test: [CMD, dagster-daemon, liveness-check]

volumes:
  postgres:
  mlflow:
  workspace:
  dagster-logs:
