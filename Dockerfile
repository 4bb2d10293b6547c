# One image for Ray's nodes and the MLflow server. PyPI's PyTorch brings CUDA with it, so it serves GPU nodes too.
FROM python:3.14-slim-trixie

# The whole context is mounted, because rl_service/ links to envs/, policies/ and tune_jobs/ beside it.
RUN --mount=type=bind,target=/source,rw --mount=type=cache,target=/root/.cache/pip \
    pip install --constraint /source/constraints.txt "/source[cluster]"

RUN useradd --create-home --uid 1000 ray
USER 1000:1000
WORKDIR /home/ray

# Without this file Ray asks cloud metadata services where it runs, even with usage stats off.
RUN echo '{}' > ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled: \
    MLFLOW_DISABLE_TELEMETRY=true \
    PYTHONUNBUFFERED=1

CMD ["rl-service", "--help"]
