# POSTGRES_PASSWORD=... UBP_SERVE_SECRET=... SHOP=/folder/with/ubp.toml docker compose up --build --detach
# docs/operations/deployment.md explains it.
name: ubp

# Each service gets an image name of its own, so that no two builds write one tag. They share every layer.
x-ubp: &ubp
  build: .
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
    UBP_TRACKING__UI_URL: ${MLFLOW_URL:-http://127.0.0.1:5000}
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
      mlflow server --host 0.0.0.0 --port 5000 --workers 1 --app-name ubp
      --backend-store-uri sqlite:////mlflow/mlflow.db --artifacts-destination /mlflow/artifacts
    environment:
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:*,localhost:*,127.0.0.1:*,${MLFLOW_HOST:-localhost}
      MLFLOW_SERVER_CORS_ALLOWED_ORIGINS: ${MLFLOW_URL:-http://127.0.0.1:5000}
    ports:
      - 127.0.0.1:5000:5000
    volumes:
      - mlflow:/mlflow
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5000/health')"]

  # It does the runs. The web server and the daemon share it, so that Terminate reaches a run that either launched.
  code:
    <<: *dagster
    command: dagster code-server start --host 0.0.0.0 --port 4000 --module-name ubp_platform.definitions
    shm_size: 2gb # Docker's 64 MB is too little for Ray, and for training on several GPUs
    depends_on:
      mlflow: { condition: service_started }
    healthcheck:
      <<: *checked
      test: [CMD, dagster, api, grpc-health-check, --host, 127.0.0.1, --port, "4000"]

  webserver:
    <<: *dagster
    command: dagster-webserver --host 0.0.0.0 --port 3000 --workspace /dagster/workspace.yaml
    ports:
      - 127.0.0.1:3000:3000
    depends_on:
      postgres: { condition: service_healthy }
      code: { condition: service_healthy }
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:3000/server_info')"]

  daemon:
    <<: *dagster
    command: dagster-daemon run --workspace /dagster/workspace.yaml
    depends_on:
      # The web server goes first, so that only one of the two creates Dagster's tables.
      webserver: { condition: service_healthy }
    healthcheck:
      <<: *checked
      test: [CMD, dagster-daemon, liveness-check]

  # With no secret it does not start, and says so. The other services run without it.
  app:
    <<: *ubp
    command: ubp serve --host 0.0.0.0 --port 8000 --allow-host app --allow-host ${APP_HOST:-localhost}
    env_file:
      - { path: "${SHOP}/secrets.env", required: false }
    environment:
      UBP_SERVE_SECRET: ${UBP_SERVE_SECRET:-}
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - ${SHOP}:/shop:ro
      - workspace:/workspace
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8000))"]

volumes:
  postgres:
  mlflow:
  workspace:
  dagster-logs:
