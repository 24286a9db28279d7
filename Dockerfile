FROM python:3.11-slim

# LightGBM needs OpenMP.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*

# For a GPU, build with the index of PyTorch's CUDA wheels.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-cache-dir torch==2.13.0 --index-url "$TORCH_INDEX"

COPY pyproject.toml README.md LICENSE dagster.yaml ubp_platform_dagster.pth /source/
COPY ubp_platform /source/ubp_platform
COPY dbt_like_sql /source/dbt_like_sql
RUN pip install --no-cache-dir "/source[postgres,mysql,s3,delta]" && rm -r /source

RUN useradd --create-home --uid 1000 ubp && install -d -o ubp /workspace /dagster /dagster/storage /mlflow
COPY dagster.yaml deploy/postgres.yaml deploy/workspace.yaml /dagster/
RUN cat /dagster/postgres.yaml >> /dagster/dagster.yaml
USER ubp
ENV DAGSTER_HOME=/dagster UBP_WORKSPACE=/workspace UBP_CONFIG=/shop/ubp.toml \
    MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=""
WORKDIR /workspace
CMD ["ubp", "--help"]
