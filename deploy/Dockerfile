# From the repository's root:  docker build -f deploy/Dockerfile -t manymaps .
FROM python:3.11-slim-bookworm AS build
COPY . /source
RUN python -m venv /opt/manymaps \
    && /opt/manymaps/bin/pip install --no-cache-dir -c /source/constraints.txt '/source[cluster]'

FROM python:3.11-slim-bookworm
# KubeRay's health probes call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 manymaps \
    && install --directory --owner manymaps /data \
    && ln -s /opt/manymaps/bin/ray /opt/manymaps/bin/manymaps /usr/local/bin/ \
    && echo 'export PATH=/opt/manymaps/bin:$PATH' > /etc/profile.d/manymaps.sh
COPY --from=build /opt/manymaps /opt/manymaps
USER 1000
WORKDIR /home/manymaps
# Without this file and these settings, a Ray head asks cloud metadata addresses where it is and
# posts a usage report, and MLflow sends telemetry.
RUN echo '{}' > ray_bootstrap_config.yaml
ENV PATH=/opt/manymaps/bin:$PATH \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI=""
CMD ["manymaps", "--help"]
