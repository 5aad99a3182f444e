# The image for kuberay.yaml's pods:
#
#   make wheel
#   docker build --build-arg PYTHON=$(cat dist/python-version) -t REGISTRY/deconfound:0.2.0 .
#
# torch's wheels carry CUDA's libraries, so the nodes need only NVIDIA's driver, 580 or newer.
ARG PYTHON=3.14
FROM python:${PYTHON}-slim

# Java is for METEOR, and wget for KubeRay's health probes.
RUN apt-get update -q \
    && apt-get install -qy --no-install-recommends default-jre-headless wget \
    && rm -rf /var/lib/apt/lists/*
RUN --mount=source=dist,target=/dist \
    pip install --no-cache-dir --constraint /dist/constraints.txt /dist/deconfound-*.whl boto3

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0 \
    MLFLOW_DISABLE_TELEMETRY=true
