# Prefect's server and the worker share this image, and with it one version of Prefect.
FROM python:3.11-slim-bookworm
RUN apt-get update \
 && apt-get install -y --no-install-recommends git openssh-client \
 && rm -rf /var/lib/apt/lists/*
# The worker is root, and the mounted project belongs to someone else. It is trusted already.
RUN git config --system safe.directory '*'
WORKDIR /opt/abtrial
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
COPY flows flows
COPY tasks tasks
COPY containers containers
COPY experiments experiments
COPY rubrics rubrics
COPY seeds seeds
RUN pip install --no-cache-dir --constraint constraints.txt .
COPY deploy/prefect.yaml ./
